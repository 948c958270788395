"""Frames and feedback in UDP: erasure-coded, repaired on request, and sealed. See docs/network.md."""
