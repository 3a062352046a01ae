"""Runs cells in a live session, and keeps their variables. The supervisor's side."""
