"""E2B's protocol. A sandbox is a workspace with a live session, and a template is an image."""
