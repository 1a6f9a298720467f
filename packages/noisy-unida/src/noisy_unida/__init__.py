"""Noisy universal domain adaptation: learn from partly wrong labels, and say "unknown" for new classes."""

from da_core import InputError, Options

from noisy_unida.commands import workflow

__all__ = ["InputError", "Options", "adapt", "evaluate", "load", "pick", "predict", "save", "train", "verify"]

train, adapt, predict, evaluate = workflow.train, workflow.adapt, workflow.predict, workflow.evaluate
pick, verify = workflow.pick, workflow.verify
load, save = workflow.load, workflow.save
