"""Pulls, imports, builds, saves and exports images."""
