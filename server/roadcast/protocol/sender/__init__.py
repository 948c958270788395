"""The sending end. `machine.SenderProtocol` is the way in, and `pipeline` follows one frame through it."""
