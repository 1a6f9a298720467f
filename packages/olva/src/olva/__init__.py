"""OLVA: segmentation across imaging modalities, without target masks."""

from da_core import InputError, Options

from olva.commands import adapt, evaluate, predict, train

__all__ = ["InputError", "Options", "adapt", "evaluate", "predict", "train"]
