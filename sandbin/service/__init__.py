"""Shares one engine among many callers: queue, quotas, keys, run records, metrics. Private."""
