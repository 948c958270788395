"""The sender and the receiver as state machines, with no I/O, no clock and no threads.

Each is handed messages and the time, and hands back messages, work to be done, events and its next wake-up.
The services drive them on the real clock through `roadcast.transport`, and the simulator on its own.
"""
