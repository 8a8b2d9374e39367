"""The rows of each table, and their CSV and LaTeX files."""
