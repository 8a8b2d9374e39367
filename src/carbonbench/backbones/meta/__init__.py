"""The networks that meta-learning trains."""
