"""The predictions file of a stream. It is also the record of what is done, so no image is lost or answered twice."""

import codecs
import csv
from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from da_core import InputError
from da_core.data.tables import plain, write_table
from da_core.errors import reading
from da_core.storage.outputs import staged


def answered(file: Path, at_least: int) -> Iterator[str]:
    """The ids in the file, of which `at_least` are known to have been written whole.

    A later row that a crash cut short is removed, so that its image is answered again.
    """
    if not file.exists():
        return
    with reading(file, "predictions"):
        with file.open("r+b") as raw:
            if not b"id,label,".startswith(raw.read(12).removeprefix(codecs.BOM_UTF8)[:9]):
                raise InputError(f"{file}: is not as gues wrote it. Restore it, or start again with --overwrite.")
            raw.seek(0)
            ((rows, last),) = deque(enumerate(raw), maxlen=1) or [(0, b"\n")]
            if not last.endswith(b"\n") and 0 < rows <= at_least:  # only an editor dropped the line's end
                raw.write(b"\n")
            elif not last.endswith(b"\n"):
                raw.truncate(raw.tell() - len(last))
        yield from (plain(row[0]) for row in islice(_rows(file), 1, None))


def copy_to_workbook(file: Path, workbook: Path) -> None:
    """A workbook cannot be appended to, so it is written anew."""
    rows = _rows(file)
    with staged(workbook) as scratch:
        write_table(scratch, next(rows), ([*map(plain, row[:2]), *map(float, row[2:])] for row in rows))


def _rows(file: Path) -> Iterator[list[str]]:
    with file.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as text:
        yield from filter(None, csv.reader(text))
