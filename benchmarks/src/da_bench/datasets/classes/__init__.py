"""Layouts of tasks with one class a sample."""
