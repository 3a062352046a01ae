"""The command-line interface. Private."""
