"""Which images still wait for a grade. The lists are kept on disk, so memory stays flat as a folder grows."""

import json
import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from da_core import InputError, Predictions
from da_core.data.folders import UNDECODABLE, walk_files
from da_core.data.images import IMAGE_SUFFIXES, require_one_white, white_of
from da_core.data.labels import is_table, plain_files
from da_core.data.tables import Table
from da_core.storage.cache import file_digest, forget_digests

from gues.io import predictions


class Watcher:
    """An image is known by its path below the target and by its contents.

    Each graded image has a row in `table`, and in `log` a line with its id, stamp, digest and white level. While a
    file's stamp stays the same, it is not read again.
    """

    def __init__(self, target: Path, table: Path, log: Path, skip: Callable[[str, InputError], None]) -> None:
        self.target, self.table, self.log, self.skip = target, table, log, skip
        self.rows, self.last_row_time, self.whites = 0, 0.0, dict[float, str]()
        self.lists = sqlite3.connect("")  # a temporary file that SQLite removes
        self.lists.execute("CREATE TABLE known (id BLOB PRIMARY KEY, stamp, graded_digest)")
        self.lists.execute("CREATE TABLE waiting (id BLOB PRIMARY KEY, stamp, digest, white, file)")

    def close(self) -> None:
        self.lists.close()

    def resume(self, at_least: int) -> None:
        """Take in what the table and the log say is done. A row that the log lacks gets an empty digest."""
        keys = ((os.fsencode(name),) for name in predictions.answered(self.table, at_least))
        self.rows = self.lists.executemany("REPLACE INTO known VALUES (?, NULL, '')", keys).rowcount
        if self.rows < at_least:
            raise InputError(
                f"{self.log.parent} has answered {at_least} images, but {self.table} lists {self.rows}. "
                "Give the same --predictions as before, or start again with --overwrite."
            )
        self.last_row_time = self.table.stat().st_mtime if self.rows else 0
        with suppress(FileNotFoundError), self.log.open("rb") as lines:
            for line in lines:
                with suppress(ValueError):  # a crash may cut a line short
                    self._know(*json.loads(line))

    def record(self, graded: Predictions) -> None:
        self.table.parent.mkdir(parents=True, exist_ok=True)
        graded.append(self.table)
        with self.table.open("ab") as written:  # on disk before any saved state counts these rows
            os.fsync(written.fileno())
        self.rows += len(graded.ids)
        for key in map(os.fsencode, graded.ids):
            found = self.lists.execute("SELECT stamp, digest, white FROM waiting WHERE id = ?", (key,)).fetchone()
            self._note(os.fsdecode(key), *found)

    def arrivals(self, settled: float = 0) -> Iterator[tuple[str, Path]]:
        """The files that are new or changed, and have been left alone for `settled` seconds.

        They are sorted by what they hold. Sorted by path they could be sorted by grade, which is a label.
        """
        self.lists.execute("DELETE FROM waiting")
        for name, file in self._files():
            self._look_at(name, file, settled)
        # A dark 16-bit image may pass for a 12-bit one, but never the other way round.
        white, brightest = self.lists.execute("SELECT max(white), id FROM waiting").fetchone()
        if white and not self.whites:
            self.whites[white] = os.fsdecode(brightest)
        for key, white, path in self.lists.execute("SELECT id, white, file FROM waiting ORDER BY digest, id"):
            name = os.fsdecode(key)
            try:
                require_one_white(dict([max(self.whites.items()), (white, name)]) if white else {})
            except InputError as error:
                self.skip(name, InputError(f"{self.target / name}: {error}"))
            else:
                yield name, Path(os.fsdecode(path))

    def _files(self) -> Iterable[tuple[str, Path]]:
        if self.target.is_dir():
            files = walk_files(self.target, IMAGE_SUFFIXES + UNDECODABLE[".jpg"])  # those too, to report each
            return ((file.relative_to(self.target).as_posix(), file) for file in files)
        listed = plain_files(Table(self.target) if is_table(self.target) else self.target)
        return zip(listed.ids, listed.items, strict=True)

    def _look_at(self, name: str, file: Path, settled: float) -> None:
        key, stamp, digest, white, modified = os.fsencode(name), "", "unreadable", None, 0.0
        known = self.lists.execute("SELECT stamp, graded_digest FROM known WHERE id = ?", (key,)).fetchone()
        last_stamp, graded = known or (None, None)
        with suppress(OSError):  # decoding will name the fault
            status = file.stat()
            stamp, modified = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}", status.st_mtime
        if stamp == last_stamp or 0 <= time.time() - modified < settled:
            return
        with suppress(OSError, InputError):
            digest = file_digest(file)
            white = white_of(file)
        forget_digests()  # they would pile up
        self.lists.execute("REPLACE INTO known VALUES (?, ?, ?)", (key, stamp, graded))
        if graded == digest or (graded == "" and modified <= self.last_row_time):
            self._note(name, stamp, digest, white)
        else:
            self.lists.execute("INSERT INTO waiting VALUES (?, ?, ?, ?, ?)", (key, stamp, digest, white, bytes(file)))

    def _note(self, name: str, stamp: str, digest: str, white: float | None) -> None:
        with self.log.open("a") as log:
            log.write("\n" + json.dumps([name, stamp, digest, white]))
        self._know(name, stamp, digest, white)

    def _know(self, name: str, stamp: str, digest: str, white: float | None) -> None:
        change = "UPDATE known SET stamp = ?, graded_digest = ? WHERE id = ?"
        if self.lists.execute(change, (stamp, digest, os.fsencode(name))).rowcount and white:
            self.whites.setdefault(white, name)
