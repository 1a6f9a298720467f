"""Training and test splits, and keeping them apart."""

import re
from collections.abc import Iterable, Sequence

from da_core.console import note_left_out
from da_core.data.columns import heading

# The splits to look for, in order.
TRAINING, TESTING = ("train", "trainval"), ("test", "val")
_SPLIT = re.compile(r"(?:obj)?(trainval|train|val|test)(?:ing|id|idation)?(?:images?|imgs?|set|data|labels?)?\d*")


def split_of(name: str) -> str | None:
    """`train`, for `Train`, `training`, `train2017` and `train_images` alike."""
    return match[1] if (match := _SPLIT.fullmatch(heading(name))) else None


def splits_among(names: Iterable[str]) -> set[str]:
    return set(filter(None, map(split_of, names)))


def chosen(splits: Sequence[str | None], wanted: Sequence[str], origin: object) -> list[int]:
    """The samples of the first wanted split that exists. Failing that, those in no split; failing that, all."""
    found = ([row for row, own in enumerate(splits) if own == split] for split in (*wanted, None))
    everything = list(range(len(splits)))
    rows = next((rows for rows in found if rows), everything) if wanted else everything
    note_left_out(origin, len(splits) - len(rows), "of other splits")
    return rows
