"""Model folders: `model.json` and `weights.safetensors`, written atomically, with nothing that can run code."""

import json
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save

from da_core.data import Array
from da_core.errors import InputError, reading
from da_core.options import AnyPath
from da_core.report import Report
from da_core.storage.carried import carry
from da_core.storage.outputs import staged, vacant

# Since format 2, an adapted folder holds its source model, and an encoder says how it fits an image to its square.
FORMAT_VERSION, SOURCE_FOLDER = 2, "source"
# The prefix of the weights that a classifier has learned from the target's labels.
LESSON = "lesson"

type State = tuple[dict[str, Any], Mapping[str, Array]]


@dataclass(frozen=True)
class StoredModel:
    """`details` holds the method's own JSON values: class names, preprocessing, settings.

    Weights are NumPy arrays, so that a model without a network loads without importing torch.
    """

    method: str
    details: Mapping[str, Any]
    weights: Mapping[str, Array]
    folder: Path = Path()

    def save(self, out: Path, report: Report | None = None) -> None:
        with self.saving(out, report):
            pass

    @contextmanager
    def saving(self, out: Path, report: Report | None = None, *, carrying: bool = True) -> Iterator[Path]:
        """Yield the folder before it moves to `out`, for files of the method's own."""
        with staged(out, obsolete=own_files(out)) as folder:
            folder.mkdir()
            arrays = {name: np.asarray(array, order="C") for name, array in self.weights.items()}
            (folder / "weights.safetensors").write_bytes(save(arrays))
            if carrying:
                carry(self.details, folder, out)
            if report:
                report.write(folder, self.method)
            yield folder
            head = {"format_version": FORMAT_VERSION, "method": self.method, "versions": versions(self.method)}
            files = {"files": sorted(entry.name for entry in folder.iterdir())}
            (folder / "model.json").write_text(json.dumps({**head, **files, **self.details}, indent=1), "utf-8")

    @classmethod
    def load(cls, folder: AnyPath, method: str) -> "StoredModel":
        folder = Path(folder)
        details = read_details(folder, method)
        with reading(folder / "weights.safetensors", "weights"):
            return cls(method, details, load_file(folder / "weights.safetensors"), folder)


def read_details(folder: Path, method: str) -> dict[str, Any]:
    """A stored model's `details`, without the cost of reading its weights."""
    if not (folder / "model.json").is_file():
        raise InputError(f"{folder} is not a model folder. Give the --out of `{method} train` or `adapt`.")
    with reading(folder / "model.json", "a model description"):
        details = json.loads((folder / "model.json").read_text("utf-8-sig"))
        stored_format, maker, _ = (details.pop(key) for key in ("format_version", "method", "versions"))
        details.pop("files", None)
        if maker != method:
            raise InputError(f"{folder} is a model of {maker}, not of {method}. Use that command.")
        if stored_format > FORMAT_VERSION:
            raise InputError(f"{folder} has format {stored_format}, newer than this {method} reads. Upgrade it.")
    return details


def unpacking(folder: AnyPath) -> AbstractContextManager[None]:
    """Blame the folder for whatever goes wrong while a method rebuilds its model from the details and weights."""
    return reading(Path(folder), "a model", "Restore it from a copy.")


def own_files(folder: Path) -> list[str]:
    """What the model in `folder` wrote there. It describes that model, and must not outlive it."""
    try:
        details = json.loads((folder / "model.json").read_bytes())
    except (OSError, ValueError):
        details = {}
    # The first folders did not list their files.
    findings = ["suspects.csv", "transition.csv", "unknown.csv"] if details.get("method") == "noisy-unida" else []
    return [Path(name).name for name in details.get("files", ["report.json", "report.html", *findings])]


def vacant_for_model(out: AnyPath, overwrite: bool, *inputs: AnyPath) -> Path:
    """`out`, if a model may be written there. Even `overwrite` replaces only a model or its report."""
    out = vacant(out, overwrite, *inputs)
    ours = (out / "model.json").exists() or all((out / name).exists() for name in ("report.json", "report.html"))
    if out.is_file() or (out.is_dir() and any(out.iterdir()) and not ours):
        raise InputError(f"{out} exists and is not a model folder. Choose another --out.")
    if out.name == SOURCE_FOLDER and SOURCE_FOLDER in own_files(out.parent):
        raise InputError(f"{out} is part of the model {out.parent}. Choose another --out.")
    return out


def prefixed(prefix: str, state: Mapping[str, Any]) -> dict[str, Array]:
    """Arrays or tensors, such as a `state_dict`, as weights named `prefix.name`."""
    return {
        f"{prefix}.{name}": v.numpy(force=True) if hasattr(v, "numpy") else np.asarray(v) for name, v in state.items()
    }


def under(prefix: str, weights: Mapping[str, Array]) -> dict[str, Array]:
    """The inverse of `prefixed`."""
    return {name.removeprefix(f"{prefix}."): v for name, v in weights.items() if name.startswith(f"{prefix}.")}


def versions(method: str) -> dict[str, str]:
    """The installed versions of a method and of the libraries that decide its results."""
    found = {}
    for package in (method, "da-core", "numpy", "scikit-learn", "timm", "torch"):
        try:
            found[package] = version(package)
        except PackageNotFoundError:  # a method's name need not be its distribution's
            continue
    return found
