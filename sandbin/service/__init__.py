"""Many callers on one engine: queue, quotas, keys, run records, metrics. Private."""
