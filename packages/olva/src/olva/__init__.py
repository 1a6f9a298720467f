"""OLVA: segmentation across imaging modalities, without target masks."""

from da_core import InputError, Options

from olva.commands import workflow

train, adapt, predict, evaluate = workflow.train, workflow.adapt, workflow.predict, workflow.evaluate
pick, verify, export = workflow.pick, workflow.verify, workflow.export
load, save = workflow.load, workflow.save

__all__ = ["InputError", "Options", "adapt", "evaluate", "export", "load", "pick", "predict", "save", "train", "verify"]
