"""A sender and its receivers as real processes on one machine, with a source, a live table and a summary."""
