"""Runs one guest in a sandbox: its input, output, limits and files."""
