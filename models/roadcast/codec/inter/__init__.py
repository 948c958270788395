"""Predicted frames: motion from an earlier picture, and the residual that it leaves."""
