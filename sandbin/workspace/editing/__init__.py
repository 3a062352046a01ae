"""Edits, searches and compacts a workspace without starting a process."""
