"""Stills: frames that are coded alone."""
