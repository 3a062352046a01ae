"""Unpacks images' layers in sandboxes, packs new ones, and runs programs on them."""
