"""The user's cache folder, and the content hashes that name what is kept in it."""

import hashlib
import json
import os
from functools import lru_cache
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path
from pydantic import BaseModel


def cache_dir(name: str) -> Path:
    """A folder below `$DA_CACHE`, or below the platform's cache folder. Deleting it loses only time."""
    folder = Path(os.environ.get("DA_CACHE") or user_cache_path("da-toolkit")) / name
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def file_digest(path: Path) -> str:
    """A file is hashed once a job, unless it changes meanwhile."""
    found = path.stat()
    return _digest(path, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)


def forget_digests() -> None:
    _digest.cache_clear()


@lru_cache(maxsize=2**20)
def _digest(path: Path, *stamp: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprint(*parts: object) -> str:
    """A hash of contents: of files and folders (not of where they lie), arrays, settings and JSON values."""
    return hashlib.sha256(json.dumps(parts, default=_content, sort_keys=True).encode()).hexdigest()


def _content(part: object) -> object:
    match part:
        case Path() if part.is_dir():
            return {entry.name: entry for entry in part.iterdir() if not entry.name.startswith(".")}
        case Path():
            return file_digest(part)
        case np.ndarray():
            return (
                str(part.dtype),
                part.shape,
                hashlib.sha256(np.ascontiguousarray(part).view(np.uint8).data).hexdigest(),
            )
        case BaseModel():
            return part.model_dump(mode="json")
    raise TypeError(f"cannot fingerprint {type(part).__name__}")
