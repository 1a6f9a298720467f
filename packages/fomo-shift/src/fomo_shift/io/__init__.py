"""Slides in, corrected embeddings out."""
