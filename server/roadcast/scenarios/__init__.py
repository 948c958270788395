"""Reads scenario files and SINR traces, for the services and the simulator."""
