"""Routes only: parse, call one service, shape the reply. Private."""
