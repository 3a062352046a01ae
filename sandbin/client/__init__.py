"""Talks to a sandbin server. Private."""
