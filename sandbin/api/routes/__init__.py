"""The handlers of sandbin's own HTTP routes."""
