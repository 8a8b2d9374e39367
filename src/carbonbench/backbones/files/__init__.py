"""A model's files: fetching them, and what they say of it. No torch."""
