"""FOMO-Shift: label-free correction of frozen embeddings."""

from typing import TYPE_CHECKING

from da_core import InputError, Options

from fomo_shift.commands import adapt, evaluate, predict, train, transform

if TYPE_CHECKING:
    from fomo_shift.transformer import FomoShift

__all__ = ["FomoShift", "InputError", "Options", "adapt", "evaluate", "predict", "train", "transform"]


def __getattr__(name: str) -> object:
    """scikit-learn takes a second to import, which `--help` should not pay."""
    if name != "FomoShift":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from fomo_shift.transformer import FomoShift

    return FomoShift
