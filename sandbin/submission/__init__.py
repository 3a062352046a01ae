"""Turns a caller's input into a validated request, in the same way for every entry point."""
