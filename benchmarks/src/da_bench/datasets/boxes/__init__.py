"""Layouts of detection tasks."""
