"""Source-free adaptation of a detectron2 Faster R-CNN, with the instance relation graph."""

from da_core import InputError, Options

from irg_sfod.commands import adapt, evaluate, export, predict, score, train

__all__ = ["InputError", "Options", "adapt", "evaluate", "export", "predict", "score", "train"]
