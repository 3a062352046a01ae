"""Compiles programs in sandboxes, and caches the results."""
