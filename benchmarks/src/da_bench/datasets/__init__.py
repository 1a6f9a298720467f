"""Layouts. Each module here has `build(request) -> TaskFiles`, and turns one task into files that a command reads."""

import importlib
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


@dataclass(frozen=True)
class Layout:
    """What a suite must give a layout: perhaps a `path`, and options."""

    needs_path: bool
    required: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()


# Apart from the modules, so that a suite is checked without importing them, which would load torch.
LAYOUTS = {
    "boxes": Layout(True),
    "classes": Layout(True),
    "detection": Layout(True, optional=("classes",)),
    "digits": Layout(False),
    "fog": Layout(False, optional=("images",)),
    "histopathology": Layout(False, optional=("tiles",)),
    "mmwhs": Layout(True),
    "noisy": Layout(False, ("split", "noise"), ("layout",)),
    "own": Layout(False, ("source", "target"), ("test",)),
    "patients": Layout(True, ("source", "target")),
    "phantom": Layout(False, optional=("scans",)),
    "retinas": Layout(False, optional=("images",)),
    "retinopathy": Layout(True),
    "volumes": Layout(True, ("source", "target", "test")),
}


def require_fit(name: str, path: str | None, options: Mapping[str, Any]) -> None:
    if name not in LAYOUTS:
        raise InputError(f"There is no layout {name!r}. Choose one of: {', '.join(LAYOUTS)}.")
    layout = LAYOUTS[name]
    if unknown := sorted(set(options) - set(known := layout.required + layout.optional)):
        raise InputError(f"The layout {name} has no option {unknown[0]!r}. It has: {', '.join(known) or 'none'}.")
    if lacking := [f"options.{option}" for option in layout.required if option not in options]:
        raise InputError(f"The layout {name} needs {' and '.join(lacking)}.")
    if layout.needs_path and path is None:
        raise InputError(f'The layout {name} needs a `path` below --data. For that folder itself, give ".".')
    if name == "noisy":
        require_fit(str(options.get("layout", "classes")), path, {})


def builder(layout: str) -> Callable[[Request], TaskFiles]:
    return importlib.import_module(f"{__name__}.{layout}").build
