"""What can become of a frame at a receiver, in the words that both ends count it under."""

from roadcast.v1 import link_pb2

RESULTS = ("on_time", "late", "dropped")
LOSSES = {value: name.removeprefix("LOSS_").lower() for name, value in link_pb2.Ack.Loss.items() if value}
