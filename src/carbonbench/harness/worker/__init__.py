"""What runs in a worker, beside the method."""
