"""The page, the figures and LaTeX. It presents what the analysis has found."""
