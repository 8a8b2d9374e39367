"""`report.html`, built from `summary.json`, the tables and the figures."""
