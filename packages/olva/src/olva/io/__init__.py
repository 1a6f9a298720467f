"""NIfTI files, their folder layouts, and the values in their masks."""
