"""The HTTP API. Each route parses a request, calls one service and builds the reply. Private."""
