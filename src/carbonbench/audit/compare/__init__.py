"""Two results folders side by side. It needs no store and no model, and runs none of their code."""
