"""Builds sandboxes, keeps a pool of them ready, and tears them down."""
