"""An agent session's journal, and the state that is computed from it."""
