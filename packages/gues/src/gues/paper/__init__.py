"""GUES as published (Su et al., 2025). Start at `algorithm`."""
