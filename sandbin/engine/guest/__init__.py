"""Files that run inside sandboxes. The supervisor copies them there and never imports them."""
