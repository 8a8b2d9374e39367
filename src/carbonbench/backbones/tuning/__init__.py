"""The tuning loop, with its heads, its optimiser and the places for adapters."""
