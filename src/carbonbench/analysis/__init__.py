"""From a log to named tables: scores, gates and the recommendation."""
