"""Versioned files, and the commands and sessions that run over them."""
