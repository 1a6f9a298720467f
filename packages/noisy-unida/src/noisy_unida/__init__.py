"""Noisy universal domain adaptation: learn from partly wrong labels, and say "unknown" for new classes."""

from da_core import InputError, Options

from noisy_unida.commands import adapt, evaluate, predict, train

__all__ = ["InputError", "Options", "adapt", "evaluate", "predict", "train"]
