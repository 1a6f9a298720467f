"""The predictions file of a stream. It is also the record of what is done, so no image is lost or answered twice."""

import csv
import mmap
import os
from collections.abc import Iterator
from pathlib import Path

from da_core import InputError
from da_core.classification import Predictions
from da_core.errors import reading
from da_core.tables import plain


def append(file: Path, predictions: Predictions) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    predictions.append(file)
    with file.open("ab") as written:  # on disk before any saved state counts these rows
        os.fsync(written.fileno())


def answered(file: Path) -> Iterator[str]:
    """The ids in the file. A last row that a crash cut short is removed, so that its image is answered again."""
    if not file.exists() or not file.stat().st_size:
        return
    with (
        reading(file, "predictions"),
        file.open("r+", encoding="utf-8-sig", errors="surrogateescape", newline="") as text,
    ):
        if not "id,label,".startswith(text.read(9)):
            raise InputError(f"{file}: is not as gues wrote it. Restore it, or start again with --overwrite.")
        with mmap.mmap(text.fileno(), 0) as content:
            whole = content.rfind(b"\n") + 1
        os.truncate(text.fileno(), whole)
        text.seek(0)
        next(rows := csv.reader(text), None)
        yield from (plain(row[0]) for row in rows if row)
