"""One file a public data set: its `ENTRY`, and the function that gives its rows."""
