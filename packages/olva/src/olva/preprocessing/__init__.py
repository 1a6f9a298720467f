"""From volumes to batches of slices, for every recipe."""
