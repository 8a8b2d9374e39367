"""Methods tried in the calling process, for `check` and `plan`."""
