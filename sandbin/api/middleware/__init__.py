"""Checks that come before a handler: who is calling, and from which site."""
