"""Benchmarks: the speed of each interface beside its peer, and the services under load and faults."""
