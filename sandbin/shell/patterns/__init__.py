"""Matches regular expressions and globs.

Python's `re` is not used for matching because it backtracks, so a pattern could hang it.
"""
