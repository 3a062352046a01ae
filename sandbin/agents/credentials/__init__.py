"""Tenants' secrets, and the hosts that an agent may send them to."""
