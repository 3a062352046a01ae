"""The only way out of a sandbox: a proxy that follows a policy."""
