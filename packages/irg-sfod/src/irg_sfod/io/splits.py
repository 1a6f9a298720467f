"""Which split a file belongs to, by the lists that name it or else by its folder."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePath

from da_core import InputError
from da_core.data.splits import chosen, split_of, splits_among


def split_in(name: str) -> str | None:
    """The one split that a name speaks of, as `instances_Train` and `test-night` do."""
    found = splits_among(re.split(r"[\W_]+", name))
    return split_of(name) or (found.pop() if len(found) == 1 else None)


def by_folder(root: Path, files: Iterable[Path]) -> dict[Path, str | None]:
    def split(folder: str) -> str | None:
        return split_in(folder) if folder.startswith("obj_") else split_of(folder)  # CVAT writes `obj_SUBSET_data`

    return {file: next(filter(None, map(split, file.relative_to(root).parts[:-1])), None) for file in files}


def by_list[L](
    lists: Mapping[L, str], read: Callable[[L], list[Path]], wanted: Sequence[str]
) -> dict[Path, str | None]:
    """A file in several lists takes the earliest wanted split. Once one is found, another's list may be broken."""
    splits: dict[Path, str | None] = {}
    for listing in sorted(lists, key=lambda listing: [*wanted, lists[listing]].index(lists[listing])):
        spare = lists[listing] not in splits.values() and not set(wanted).isdisjoint(splits.values())
        with suppress(*[InputError] * spare):
            splits = dict.fromkeys(read(listing), lists[listing]) | splits
    return splits


def chosen_files(splits: Mapping[Path, str | None], wanted: Sequence[str], origin: Path) -> list[Path]:
    files = list(splits)
    return [files[row] for row in chosen(list(splits.values()), wanted, origin)]


def in_other_splits(name: str, file: Path) -> bool:
    """Whether a path that someone wrote and a file that ends like it lie in the folders of different splits."""
    written, found = (splits_among(path.parts[:-1]) for path in (PurePath(name.replace("\\", "/")), file))
    return bool(written and found and not written & found)
