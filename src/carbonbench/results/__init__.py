"""The results folder: its schema, its writer and its one reader."""
