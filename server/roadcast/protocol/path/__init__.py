"""Measuring a real network's paths, and sharing them with other traffic. See docs/reference/network.md."""
