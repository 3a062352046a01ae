"""What the benchmarks share: a server, the peers and the table of results."""
