"""Measures sandbin beside its peers. Run it with `make bench`."""
