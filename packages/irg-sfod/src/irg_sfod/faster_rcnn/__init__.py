"""The detector itself. This folder needs detectron2, so `worker` runs it."""
