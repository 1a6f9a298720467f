"""The tables in a model folder."""
