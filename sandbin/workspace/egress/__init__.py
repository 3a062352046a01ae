"""A sandbox's only network access: a proxy that enforces a policy."""
