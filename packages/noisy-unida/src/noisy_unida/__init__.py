"""Noisy universal domain adaptation: learn from partly wrong labels, and say "unknown" for new classes."""

from da_core import InputError, Options

from noisy_unida.commands import workflow

__all__ = ["InputError", "Options", "adapt", "evaluate", "export", "load", "pick", "predict", "save", "train", "verify"]

train, adapt, predict, evaluate = workflow.train, workflow.adapt, workflow.predict, workflow.evaluate
pick, verify, export = workflow.pick, workflow.verify, workflow.export
load, save = workflow.load, workflow.save
