"""The figures, drawn from `summary.json` alone."""
