"""Pushes a change set to GitHub, and opens and merges its pull request."""
