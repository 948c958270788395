"""The error of every part of this package."""


class DetectorError(ValueError):
    """The detector cannot be had or used; the message says how to supply one."""
