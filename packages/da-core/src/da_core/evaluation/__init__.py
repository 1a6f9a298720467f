"""Scoring predictions against labels, and comparing two models."""
