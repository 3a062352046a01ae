"""Runs commands and live sessions over a workspace, and commits their changes."""
