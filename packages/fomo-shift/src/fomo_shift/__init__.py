"""FOMO-Shift: label-free correction of frozen embeddings."""

from typing import TYPE_CHECKING

from da_core import InputError, Options

from fomo_shift.commands import workflow

if TYPE_CHECKING:
    from fomo_shift.transformer import FomoShift

__all__ = [
    "FomoShift",
    "InputError",
    "Options",
    "adapt",
    "evaluate",
    "export",
    "load",
    "pick",
    "predict",
    "save",
    "train",
    "transform",
    "verify",
]

train, adapt, predict, evaluate = workflow.train, workflow.adapt, workflow.predict, workflow.evaluate
pick, verify, export = workflow.pick, workflow.verify, workflow.export
transform, load, save = workflow.transform, workflow.load, workflow.save


def __getattr__(name: str) -> object:
    """scikit-learn takes a second to import, which `--help` should not pay."""
    if name != "FomoShift":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from fomo_shift.transformer import FomoShift

    return FomoShift
