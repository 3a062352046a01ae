"""Reads problem packages, stores them, and checks them against their own solutions."""
