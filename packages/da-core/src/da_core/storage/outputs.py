"""Writing files and folders so that a crash leaves the old output whole, and nothing is replaced unasked."""

import ctypes
import hashlib
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from da_core.errors import InputError
from da_core.options import AnyPath

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def vacant(path: AnyPath, overwrite: bool, *inputs: AnyPath, option: str = "--out") -> Path:
    """`path`, if it may be written. Call this before the work, so that a refusal costs the user nothing.

    `option` is the one that gave the path.
    """
    path = Path(path)
    for given in inputs:
        if Path(given).resolve().is_relative_to(path.resolve()):
            raise InputError(f"{path}: writing there would replace the input {given}. Choose another {option}.")
    taken = any(path.iterdir()) if path.is_dir() else path.exists()
    if taken and not overwrite:
        raise InputError(f"{path} exists. Choose another {option}, or pass --overwrite.")
    if Path.cwd().is_relative_to(path.resolve()):
        raise InputError(f"{path} holds the current folder. Give {option} a name of its own.")
    if not (parent := next(folder for folder in path.resolve().parents if folder.exists())).is_dir():
        raise InputError(f"{path}: {parent} is a file, not a folder. Choose another {option}.")
    return path


def vacant_for_table(path: AnyPath, overwrite: bool, *inputs: AnyPath, option: str = "--out") -> Path:
    if Path(path).suffix.lower() not in ("", ".csv", ".txt", ".xlsx"):
        raise InputError(f"{path}: the output is a table. End its name in .csv or .xlsx.")
    return vacant(path, overwrite, *inputs, option=option)


@contextmanager
def claimed(*paths: AnyPath | None) -> Iterator[None]:
    """Keep this user's other commands from writing to the same outputs meanwhile."""
    from filelock import FileLock, Timeout

    with ExitStack() as held:
        for path in {Path(path).resolve() for path in paths if path}:
            key = hashlib.sha256(os.fsencode(f"{os.path.expanduser('~')} {path}")).hexdigest()  # noqa: PTH111
            file = Path(tempfile.gettempdir(), f"da-toolkit-{key[:32]}.lock")
            try:
                held.enter_context(FileLock(file).acquire(timeout=0))
            except Timeout:
                raise InputError(f"{path}: another command is writing there. Wait, or choose another name.") from None
            if os.name == "posix":  # elsewhere filelock removes its file itself
                held.callback(file.unlink, missing_ok=True)
        yield


@contextmanager
def staged(path: Path, obsolete: Collection[str] = ()) -> Iterator[Path]:
    """Yield a scratch path to make a file or folder at; it takes the place of `path` if the block ends well.

    When a folder replaces a folder, entries that only the old one has are kept, since they may be the user's own,
    unless their names are among the `obsolete`.
    """
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".writing-", dir=path.parent))
    try:
        yield (new := scratch / path.name)
        if path.exists() and path.is_dir() != new.is_dir():
            raise InputError(f"{path} is a {'folder' if path.is_dir() else 'file'}. Choose another --out.")
        if path.is_dir():
            _share_extras(path, new, obsolete)
            _replace_folder(path, new)
        else:
            new.replace(path)
    finally:
        shutil.rmtree(scratch)


def _share_extras(old: Path, new: Path, obsolete: Collection[str] = ()) -> None:
    """By hard links where the disk has them. `old` is left as it is, so a kill here loses nothing."""
    for entry in old.iterdir():
        twin = new / entry.name
        if entry.name in obsolete or twin.is_file():
            continue
        if entry.is_dir() and not entry.is_symlink():
            twin.mkdir(entry.stat().st_mode | stat.S_IRWXU, exist_ok=True)
            _share_extras(entry, twin)
        elif not twin.exists():
            try:
                os.link(entry, twin, follow_symlinks=False)
            except (OSError, NotImplementedError):
                shutil.copy2(entry, twin, follow_symlinks=False)


def _replace_folder(path: Path, new: Path) -> None:
    """Linux swaps two folders in one step. Elsewhere a kill between two renames leaves the old one under `aside`."""
    swap = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    if swap and swap(_AT_FDCWD, bytes(new), _AT_FDCWD, bytes(path), _RENAME_EXCHANGE) == 0:
        return
    aside = new.parent.with_name(f"{new.parent.name}-old-{path.name[:100]}")
    try:
        path.rename(aside)
        new.rename(path)
    finally:
        if not path.exists():
            aside.rename(path)
    shutil.rmtree(aside)
