"""GUES: adapt a grader that can only be called, one batch at a time."""

from typing import TYPE_CHECKING

from da_core import InputError, Options

from gues.calling import Calling
from gues.commands import adapt, evaluate, predict, train

if TYPE_CHECKING:
    from gues.stream import Gues

__all__ = ["Calling", "Gues", "InputError", "Options", "adapt", "evaluate", "predict", "train"]


def __getattr__(name: str) -> object:
    """The stream needs SciPy, which `--help` should not wait for."""
    if name != "Gues":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from gues.stream import Gues

    return Gues
