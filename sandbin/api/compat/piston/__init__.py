"""Piston's v2 API."""
