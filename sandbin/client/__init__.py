"""Talks to a sandbin server. Its public names are exported by `sandbin` itself."""
