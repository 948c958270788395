"""Between pictures and tokens."""
