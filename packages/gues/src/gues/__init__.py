"""GUES: online test-time adaptation of a grader that can only be called."""

import importlib
from typing import Any

from da_core import InputError, Options

from gues.commands import workflow
from gues.io.calling import Calling

__all__ = [
    "Calling",
    "Gues",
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
    "verify",
]

train, adapt, predict, evaluate = workflow.train, workflow.adapt, workflow.predict, workflow.evaluate
pick, verify, export = workflow.pick, workflow.verify, workflow.export
load, save = workflow.load, workflow.save


def __getattr__(name: str) -> Any:
    """The stream needs SciPy, which `--help` should not wait for."""
    if name != "Gues":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module("gues.stream").Gues
