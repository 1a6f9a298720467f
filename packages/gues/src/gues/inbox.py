"""The images that still wait for an answer. The list is kept on disk, so memory stays flat as a folder grows."""

import os
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from da_core.data.folders import UNDECODABLE, walk_files
from da_core.data.images import IMAGE_SUFFIXES
from da_core.data.labels import plain_files
from da_core.storage.cache import file_digest


class Inbox:
    """An image is known by its path below the target. One that could not be read comes again when it changes."""

    def __init__(self, target: Path, answered: Iterable[str]) -> None:
        self.target, self.lists = target, sqlite3.connect("")  # a temporary file that SQLite removes
        self.lists.execute("CREATE TABLE known (id BLOB PRIMARY KEY, stamp TEXT)")
        self.lists.execute("CREATE TABLE waiting (digest TEXT, id BLOB, file BLOB)")
        self.answered = 0
        self.mark_answered(answered)

    def close(self) -> None:
        self.lists.close()

    def mark_answered(self, ids: Iterable[str]) -> None:
        keys = ((os.fsencode(name),) for name in ids)
        self.answered += self.lists.executemany("REPLACE INTO known VALUES (?, NULL)", keys).rowcount

    def arrivals(self, settled_seconds: float = 0) -> Iterator[tuple[str, Path]]:
        """The new files, sorted by what they hold. Sorted by path they could be sorted by grade, which is a label."""
        self.lists.execute("DELETE FROM waiting")
        for name, file in self._files():
            key, digest, stamp = os.fsencode(name), "", ""
            known = self.lists.execute("SELECT stamp FROM known WHERE id = ?", (key,)).fetchone()
            if known == (None,):
                continue
            with suppress(OSError):  # decoding will name the fault
                status = file.stat()
                stamp = f"{status.st_size} {status.st_ctime_ns}"
                if known == (stamp,) or 0 <= time.time() - status.st_mtime < settled_seconds:
                    continue
                digest = file_digest(file)
            if known != (stamp,):
                self.lists.execute("REPLACE INTO known VALUES (?, ?)", (key, stamp))
                self.lists.execute("INSERT INTO waiting VALUES (?, ?, ?)", (digest, key, bytes(file)))
        for key, path in self.lists.execute("SELECT id, file FROM waiting ORDER BY digest, id"):
            yield os.fsdecode(key), Path(os.fsdecode(path))

    def _files(self) -> Iterable[tuple[str, Path]]:
        if self.target.is_dir():
            files = walk_files(self.target, IMAGE_SUFFIXES + UNDECODABLE)  # those too, so that each is reported
            return ((file.relative_to(self.target).as_posix(), file) for file in files)
        listed = plain_files(self.target, IMAGE_SUFFIXES)
        return zip(listed.ids, listed.items, strict=True)
