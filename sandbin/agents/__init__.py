"""Agent sessions: run a coding CLI in a workspace through background jobs, and journal its work."""
