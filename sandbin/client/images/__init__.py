"""The client's classes for images."""
