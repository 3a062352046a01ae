"""The background jobs of agent sessions, their queue, and the loop that runs them."""
