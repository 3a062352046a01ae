"""The classes for stored problems."""
