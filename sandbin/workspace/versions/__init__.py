"""The version log. Everything here blocks, and nothing needs the native helper."""
