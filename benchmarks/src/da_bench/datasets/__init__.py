"""Layouts. Each module here has `build(request) -> TaskFiles`, and turns one task into files that a command reads."""

import importlib
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from da_core import InputError


@dataclass(frozen=True)
class Request:
    """`root` is the data set's folder, if it has one, and `scratch` an empty folder for the task's own files."""

    root: Path
    source: str
    target: str
    options: Mapping[str, Any]
    scratch: Path


@dataclass(frozen=True)
class TaskFiles:
    """`adapt` gets `target`, and reads no label there. `test` is labelled, and may hold the same samples.

    The ceiling is the mean score over `supervised`: pairs of labelled target data to train on and to score on.
    """

    source: Path
    target: Path
    test: Path
    supervised: list[tuple[Path, Path]]


def builder(layout: str) -> Callable[[Request], TaskFiles]:
    layouts = [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]
    if layout not in layouts:
        raise InputError(f"There is no layout {layout!r}. Choose one of: {', '.join(layouts)}.")
    return importlib.import_module(f"{__name__}.{layout}").build
