"""The Python API of workspaces: the same classes, in this process or on a server."""
