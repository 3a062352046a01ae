"""Executes runs: limits, cgroups, sandboxes, the pool, languages, output and verdicts. Private."""
