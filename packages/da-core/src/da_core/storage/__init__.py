"""What is written to disk: model folders, outputs and the cache."""
