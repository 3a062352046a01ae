"""Regular expressions and globs. Python's own matcher backtracks, so a pattern could hang it."""
