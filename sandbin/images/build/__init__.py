"""Builds Dockerfiles."""
