"""Persistent storage: the database, blobs, permalinks, issued keys and backups. Private."""
