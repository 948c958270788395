"""The sender and receiver services."""
