"""The workspaces, tenants and command records, and the stores that hold them."""
