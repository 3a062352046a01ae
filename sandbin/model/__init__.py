"""The data that client and server share: events, results, limits, verdicts and their JSON."""
