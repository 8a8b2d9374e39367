"""Exporting a config of a study as a folder, and loading that to predict."""
