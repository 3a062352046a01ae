"""What lasts: permalinks and issued keys, as files in the data folder. Private."""
