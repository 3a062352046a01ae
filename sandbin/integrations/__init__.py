"""Adapters for other frameworks. Each needs an extra, and only its framework imports it."""
