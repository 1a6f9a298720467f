"""Labels for some of a target's samples, as people hand them back, and the blind sheets that ask for them."""

import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from da_core.console import note_left_out
from da_core.data import Array, Labelled, Unlabelled, columns
from da_core.data.folders import path_key
from da_core.data.labels import Entry, read_entries
from da_core.data.samples import digests
from da_core.data.tables import Table, class_name, is_missing
from da_core.errors import InputError, existing
from da_core.storage.outputs import staged

_ON = " on "


@dataclass(frozen=True)
class Sheet:
    """The target's `rows` that have labels, and those. For each, where it stands and what `pick` chose it for."""

    rows: Array
    truth: Labelled[Any, Any]
    places: Array
    picked_for: Array

    def __len__(self) -> int:
        return len(self.rows)

    def where(self, kept: Array) -> Self:
        at = np.flatnonzero(kept)
        return type(self)(self.rows[at], self.truth.take(at), self.places[at], self.picked_for[at])


def table_sheet(tables: Sequence[Any], target: Unlabelled[Any]) -> Sheet:
    """From tables with the columns `id` and `label`, or mappings from one to the other. Classes are as typed."""
    index, found, blank = IdIndex(target), dict[int, tuple[str, Entry]](), 0
    for origin, entries in map(_entries, tables):
        blank += sum(not entry.label for entry in entries)
        for entry in (entry for entry in entries if entry.label):
            place = f"{origin}, row {entry.line}"
            earlier, first = found.setdefault(index.row(entry.name, place), (place, entry))
            if first.label.casefold() != entry.label.casefold():
                raise InputError(
                    f"{place}: calls {entry.name} {entry.label!r}, but {earlier} calls it {first.label!r}."
                )
    if not found:
        raise InputError(f"{origin}: has no label yet. Fill in the column `label`.")
    note_left_out(origin, blank, "with no label", "row")
    rows = np.array(sorted(found))
    places, entries = map(list, zip(*(found[row] for row in sorted(found)), strict=True))
    classes, labels = np.unique([entry.label for entry in entries], return_inverse=True)
    inputs = target.take(rows)
    groups = np.array(inputs.groups or columns.owners([entry.group for entry in entries]))
    truth = Labelled(inputs, labels, tuple(classes.tolist()), groups)
    marks = [entry.picked_for.lower().partition(_ON) for entry in entries]
    for place, (*_, picked), digest in zip(places, marks, digests(inputs), strict=True):
        if not digest.startswith(picked):
            cure = "Give the target that `pick` had or, if the case is the same, clear its `picked_for`."
            raise InputError(f"{place}: was picked from other data than {target.origin}. {cure}")
    return Sheet(rows, truth, np.array(places), np.array([purpose for purpose, *_ in marks]))


def data_sheet(truth: Labelled[Any, Any], target: Unlabelled[Any]) -> Sheet:
    """From labelled data. A sample is found by its content or, as labelling tools save files anew, by its name."""
    index, by_content = IdIndex(target), {digest: row for row, digest in enumerate(digests(target))}
    places, found = [f"{truth.inputs.origin}, {name}" for name in truth.inputs.ids], dict[int, int]()
    for at, (name, digest) in enumerate(zip(truth.inputs.ids, digests(truth.inputs), strict=True)):
        if digest not in by_content and name.isdecimal():
            raise InputError(f"{places[at]}: is no sample of {target.origin}. Give labels for the target's samples.")
        found.setdefault(by_content[digest] if digest in by_content else index.row(name, places[at]), at)
    rows = np.array(sorted(found))
    truth, named = truth.take(order := [found[row] for row in sorted(found)]), target.take(rows)
    groups = np.array(named.groups) if named.groups else truth.groups
    truth = replace(truth, inputs=replace(truth.inputs, ids=named.ids), groups=groups)
    return Sheet(rows, truth, np.array(places)[order], np.full(len(rows), ""))


def blank_rows(cases: Unlabelled[Any], purpose: str) -> list[list[str]]:
    """With the start of each case's digest, since other data may have the same ids: row numbers, say."""
    return [[name, "", f"{purpose}{_ON}{digest[:6]}"] for name, digest in zip(cases.ids, digests(cases), strict=True)]


def write_folder_sheet(cases: Unlabelled[list[Path]], out: Path) -> None:
    with staged(out) as folder:
        for name, file in zip(cases.ids, cases.items, strict=True):
            # The id of a listed file may lead out of its table's folder.
            copy = Path(folder, "images", *(part for part in Path(name).parts[:-1] if part != ".."), file.name)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)


@dataclass(frozen=True)
class IdIndex:
    """Finds a sample by its id, also after a spreadsheet has made `7` of `007`, or a tool has moved it."""

    data: Unlabelled[Any]

    @cached_property
    def exact(self) -> dict[str, list[int]]:
        return _gathered([(name,) for name in self.data.ids])

    @cached_property
    def loose(self) -> dict[str, list[int]]:
        return _gathered([_spellings(name) for name in self.data.ids])

    def row(self, name: str, place: str) -> int:
        rows = self.exact.get(name) or next((self.loose[key] for key in _spellings(name) if key in self.loose), [])
        if not rows:
            raise InputError(f"{place}: {self.data.origin} has no sample {name!r}. Correct the id, or remove it.")
        if len(rows) > 1:
            both = " and ".join(self.data.ids[row] for row in rows[:2])
            raise InputError(f"{place}: {name!r} fits {both}. Give ids that differ, and keep their column as text.")
        return rows[0]


def _spellings(name: str) -> list[str]:
    """From the most to the least exact: each ending of its path, then the same without a suffix or leading zeros."""
    parts = path_key(class_name(name)).split("/")
    endings = ["/".join(parts[start:]) for start in range(len(parts))]
    bare = [re.sub(r"(\.[a-z]\w{1,4})?(\.gz)?$", "", ending, count=1) for ending in endings]
    return list(dict.fromkeys([*endings, *bare, re.sub(r"^0+(?=\d+$)", "", bare[-1])]))


def _gathered(keys: Sequence[Sequence[str]]) -> dict[str, list[int]]:
    rows: dict[str, list[int]] = {}
    for row, own in enumerate(keys):
        for key in own:
            rows.setdefault(key, []).append(row)
    return rows


def _entries(given: Any) -> tuple[str, list[Entry]]:
    if not isinstance(given, Mapping):
        return str(given), read_entries(Table(existing(given)))
    pairs = ((str(name), class_name(label)) for name, label in given.items())
    return "labels", [
        Entry(line, name, "" if is_missing(label) else label, "", None, "")
        for line, (name, label) in enumerate(pairs, 1)
    ]
