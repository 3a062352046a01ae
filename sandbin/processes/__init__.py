"""Runs one server or batch as several engine processes, under a coordinator that runs nothing."""
