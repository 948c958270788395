"""Frames and feedback in UDP: erasure-coded, repaired on request, and sealed.

See docs/reference/network.md.
"""
