"""True colours at any depth: what a stream states outright, because its codewords may be too few for it."""
