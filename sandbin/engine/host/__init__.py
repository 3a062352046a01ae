"""What the host provides: user ids, cgroups, memory, processors and its /etc."""
