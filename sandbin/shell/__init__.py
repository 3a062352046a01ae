"""A shell that executes nothing, and an inspector, over the version log."""
