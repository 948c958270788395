"""The receiving end. `machine.ReceiverProtocol` is the way in."""
