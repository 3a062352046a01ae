"""The same queue and events on Redis Streams, for front ends and workers."""
