"""Shares the run queue and runs' events among front ends and workers, through Redis Streams."""
