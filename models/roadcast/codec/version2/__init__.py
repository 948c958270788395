"""Reading what only format versions 1 and 2 have, so that stored streams open. Nothing writes it."""
