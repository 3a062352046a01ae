"""Agent sessions and connections, through a server."""
