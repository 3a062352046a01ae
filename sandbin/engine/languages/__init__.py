"""The languages, where their toolchains are, and the files that guests load."""
