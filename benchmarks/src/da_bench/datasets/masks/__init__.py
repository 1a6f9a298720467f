"""Layouts of segmentation tasks."""
