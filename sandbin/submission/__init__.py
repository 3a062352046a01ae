"""Turns what a caller asks for into a validated request, the same at every door. Private."""
