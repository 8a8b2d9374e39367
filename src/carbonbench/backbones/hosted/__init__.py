"""Models behind an OpenAI-compatible chat service. Only `client` holds the key."""
