"""What a notebook calls, and so what the command line calls."""
