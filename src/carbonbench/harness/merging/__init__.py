"""From a study's shards to its results folder."""
