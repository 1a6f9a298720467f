"""What we tell the user along the way: notes and progress bars, on standard error."""

import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import track

notes = logging.getLogger("da_core")


def note_left_out(origin: object, count: int, reason: str, thing: str = "sample") -> None:
    if count:
        notes.warning("%s: left out %d %s %s", origin, count, thing + "s" * (count > 1), reason)


@contextmanager
def quiet() -> Iterator[None]:
    """Warnings only, where what each reader found would be noise."""
    level = notes.level
    notes.setLevel(logging.WARNING)
    try:
        yield
    finally:
        notes.setLevel(level)


def progress[T](items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    if not sys.stderr.isatty():
        return items
    return track(items, description, total=total, console=Console(stderr=True), transient=True)
