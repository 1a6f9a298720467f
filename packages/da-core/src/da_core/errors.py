"""The exceptions that mean "fix your input", as opposed to a fault of ours."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class InputError(ValueError):
    """Bad input. The message names the file and the cure; commands print it and end with status 2."""


class NoLabelsError(InputError):
    """The data is readable, but has no labels at all."""


def existing(path: Path | str) -> Path:
    if not Path(path).exists():
        raise InputError(f"{path}: no such file or folder. Check the path.")
    return Path(path)


@contextmanager
def reading(path: Path, kind: str, cure: str = "Save or copy it again.") -> Iterator[None]:
    """Blame `path` for whatever a third-party parser raises: each has its own exceptions for a damaged file."""
    existing(path)
    try:
        yield
    except (InputError, ImportError):
        raise
    except MemoryError as error:
        raise InputError(f"{path}: does not fit in the memory available. Split or shrink it.") from error
    except Exception as error:
        detail = str(error).strip().partition("\n")[0][:200].rstrip(".") or type(error).__name__
        detail = f"it lacks {detail}" if isinstance(error, KeyError) else detail
        raise InputError(f"{path}: cannot be read as {kind} ({detail}). {cure}") from error
