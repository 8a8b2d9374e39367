"""What `summary.json` holds for readers: the answer in words, and what each figure draws."""
