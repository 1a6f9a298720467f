"""The FOMO-Shift report's method: a map trained on MMD."""
