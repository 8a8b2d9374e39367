"""Language models: prompts as tokens, packed scoring and generation."""
