"""Runs test cases, and compares each output with what is expected."""
