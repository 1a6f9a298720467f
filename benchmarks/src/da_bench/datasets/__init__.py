"""Layouts. Each has a module whose `build(request)` turns one task into files that a command reads."""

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
    """A layout's `module` below this package, and what a suite must give it: perhaps a `path`, and options.

    `uses` is the method's package whose readers or synthetic data it calls on.
    """

    module: str
    needs_path: bool
    uses: str | None = None
    required: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()


# Apart from the modules, so that a suite is checked without importing them, which would load torch.
LAYOUTS = {
    "own": Layout("own", False, required=("source", "target"), optional=("test",)),
    "classes": Layout("classes.folders", True),
    "digits": Layout("classes.digits", False),
    "family": Layout("classes.families", True),
    "histopathology": Layout("classes.histopathology", False, "fomo_shift", optional=("tiles",)),
    "noisy": Layout("classes.noisy", False, "noisy_unida", required=("split", "noise"), optional=("layout",)),
    "patients": Layout("classes.patients", True, required=("source", "target")),
    "retinas": Layout("classes.retinas", False, "gues", optional=("images",)),
    "retinopathy": Layout("classes.retinopathy", True),
    "mmwhs": Layout("masks.mmwhs", True, "olva"),
    "phantom": Layout("masks.phantom", False, "olva", optional=("scans",)),
    "volumes": Layout("masks.volumes", True, "olva", required=("source", "target", "test")),
    "boxes": Layout("boxes.folders", True, "irg_sfod"),
    "detection": Layout("boxes.detection", True, "irg_sfod", optional=("classes",)),
    "fog": Layout("boxes.fog", False, "irg_sfod", optional=("images",)),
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
    return importlib.import_module(f"{__name__}.{LAYOUTS[layout].module}").build
