"""Writing files and folders so that a crash leaves the old output whole, and nothing is replaced unasked."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from da_core.errors import InputError
from da_core.method import AnyPath


def vacant(path: AnyPath, overwrite: bool, *inputs: AnyPath) -> Path:
    """`path`, if it may be written. Call this before the work, so that a refusal costs the user nothing."""
    path = Path(path)
    for given in inputs:
        if Path(given).resolve().is_relative_to(path.resolve()):
            raise InputError(f"{path}: writing there would replace the input {given}. Choose another --out.")
    taken = any(path.iterdir()) if path.is_dir() else path.exists()
    if taken and not overwrite:
        raise InputError(f"{path} exists. Choose another --out, or pass --overwrite.")
    if Path.cwd().is_relative_to(path.resolve()):
        raise InputError(f"{path} holds the current folder. Give --out a name of its own.")
    if not (parent := next(folder for folder in path.resolve().parents if folder.exists())).is_dir():
        raise InputError(f"{path}: {parent} is a file, not a folder. Choose another --out.")
    return path


def vacant_for_table(path: AnyPath, overwrite: bool, *inputs: AnyPath) -> Path:
    if Path(path).suffix.lower() not in ("", ".csv", ".txt"):
        raise InputError(f"{path}: the output is a CSV file. End its name in .csv.")
    return vacant(path, overwrite, *inputs)


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield a scratch path to make a file or folder at; it takes the place of `path` if the block ends well.

    When a folder replaces a folder, entries that only the old one has are kept: they may be the user's own.
    """
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".writing-", dir=path.parent))
    new, old = scratch / path.name, scratch.with_name(f"{scratch.name}-old-{path.name[:100]}")
    try:
        yield new
        if path.exists() and path.is_dir() != new.is_dir():
            raise InputError(f"{path} is a {'folder' if path.is_dir() else 'file'}. Choose another --out.")
        if path.is_dir():
            path.rename(old)
        new.replace(path)
        if old.exists():
            _keep_extras(old, path)
            shutil.rmtree(old)
    finally:
        shutil.rmtree(scratch)


def _keep_extras(old: Path, new: Path) -> None:
    for entry in old.iterdir():
        if not (new / entry.name).exists():
            entry.rename(new / entry.name)
        elif entry.is_dir() and not entry.is_symlink():
            _keep_extras(entry, new / entry.name)
