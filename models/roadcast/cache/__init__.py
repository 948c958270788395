"""What is kept on disk from run to run: downloads and compiled code."""
