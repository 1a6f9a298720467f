"""Training and test splits, and keeping them apart."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path, PurePath

# The splits to look for, in order.
TRAINING = ("train", "trainval")
TESTING = ("test", "val", "valid")
_SPLIT = re.compile(r"(train|val|test)(ing|id|idation)?\d*", re.IGNORECASE)


def chosen(
    listed: Callable[[str], list[Path]], everything: Callable[[], list[Path]], splits: Sequence[str]
) -> list[Path]:
    """The files of the first of `splits` that exists. Failing that, those in no other split; failing that, all."""
    if files := next(filter(None, map(listed, splits)), None):
        return files
    taken = {file for split in (*TRAINING, *TESTING) for file in listed(split)}
    return [file for file in everything() if file not in taken] or everything()


def splits_among(words: Sequence[str]) -> set[str]:
    """Which of train, val and test the words name, as in `Training` or `val2017`."""
    return {match[1].lower() for word in words if (match := _SPLIT.fullmatch(word))}


def in_other_splits(name: str, file: Path) -> bool:
    """Whether a path that someone wrote and a file that ends like it lie in the folders of different splits."""
    written, found = (splits_among(path.parts) for path in (PurePath(name.replace("\\", "/")), file))
    return bool(written and found and not written & found)
