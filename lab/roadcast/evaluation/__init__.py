"""Judging codecs by what a detector still finds in their output, and by picture quality."""
