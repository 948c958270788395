"""Thin adapters between the state machines of `roadcast.protocol` and gRPC, UDP and the event loop."""
