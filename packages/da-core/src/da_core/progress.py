"""Progress bars, on standard error and only at a terminal."""

import sys
from collections.abc import Iterable

from rich.console import Console
from rich.progress import track


def progress[T](items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    if not sys.stderr.isatty():
        return items
    return track(items, description, total=total, console=Console(stderr=True), transient=True)
