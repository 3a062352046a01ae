"""An HTTP/1.1 server with WebSocket upgrade. It knows nothing of runs. Private."""
