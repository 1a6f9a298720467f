"""Files: images with boxes, predictions, and stored detectors. None of it needs detectron2."""
