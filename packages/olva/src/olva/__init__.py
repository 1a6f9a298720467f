"""OLVA: segmentation across imaging modalities, without target masks."""

from da_core import InputError, Options

from olva.commands import workflow

train, adapt, predict, evaluate = workflow.train, workflow.adapt, workflow.predict, workflow.evaluate
load, save = workflow.load, workflow.save

__all__ = ["InputError", "Options", "adapt", "evaluate", "load", "predict", "save", "train"]
