"""Gates, replayed from a log: calibrated on dev, frozen, and scored on test."""
