"""A per-episode log: read, checked, and laid out as arrays."""
