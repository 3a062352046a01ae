"""Agent sessions: a journal, jobs, and coding CLIs in a workspace."""
