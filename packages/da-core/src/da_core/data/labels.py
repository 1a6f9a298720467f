"""Files with one class each: class folders, a folder with a label table, or a table or list on its own."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from da_core.console import note_left_out
from da_core.data import Array, Labelled, Unlabelled, columns, with_classes
from da_core.data.columns import column, heading
from da_core.data.folders import files_by_ending, path_key, unlabelled_files
from da_core.data.slides import SAMPLE_SUFFIXES, WRAPPER, find_samples
from da_core.data.splits import chosen, split_of, splits_among
from da_core.data.tables import Table, class_name, is_missing
from da_core.errors import InputError, NoLabelsError

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
# Headings such as `adjudicated_dr_grade` or `Retinopathy grade`, for tables that have none of the plain ones.
GRADE_HEADING = re.compile(r"\w*(dr|retinopathy)(grade|level|severity|stage)s?|severity|grades")
_YES = re.compile(r"|1|y|yes|t|true|x|grade?able|ja|oui|si|sí|wahr|vrai")
_NO = re.compile(r"0|n|no|f|false|(un|non|not)grade?able|nein|non|falsch|faux")


class Entry(NamedTuple):
    """A row of a label table. `label` is empty where it has none."""

    line: int
    name: str
    label: str
    group: str
    split: str | None
    picked_for: str


def labelled_files(given: Path | Table, splits: Sequence[str] = ()) -> Labelled[list[Path], Array]:
    """Files and their classes, sorted by id. Of a table with a column of splits, the first of `splits` is read."""
    if isinstance(given, Table):
        return _Folder(given.path.parent).labelled_by(given.path, given.path, read_entries(given), splits)
    folder = _Folder(given)
    return folder.labelled_by(given, *table, splits) if (table := folder.label_table()) else folder.classes()


def plain_files(given: Path | Table) -> Unlabelled[list[Path]]:
    """The files below a folder, with no table opened; or, given a table, the files that it names."""
    if isinstance(given, Table):
        return _Folder(given.path.parent).listed(given.path, given.path, read_entries(given, labelled=False))[0]
    return _Folder(given).samples


def is_table(path: Path) -> bool:
    return path.suffix.lower() in TABLE_SUFFIXES and not path.is_dir()


def read_entries(table: Table, *, labelled: bool = True, answers: bool = False) -> list[Entry]:
    """The rows below the header or, where there is none, each line as a file name and then a label.

    With `answers`, the labels are meant to be a model's.
    """

    def is_header(row: list[str]) -> bool:
        has_label = not labelled or column(row, columns.LABEL) is not None or bool(_grade_headings(row))
        return has_label and column(row, columns.ID) is not None

    if (rows := table.rows(is_header, lambda row: len(row) == 2)) is None:
        lines = [line.strip() for line in table.text.splitlines()]
        rows = [[line] if line.lower().endswith(SAMPLE_SUFFIXES) else line.rsplit(None, 1) for line in lines]
    start = next((index + 1 for index, row in enumerate(rows) if is_header(row)), 0)
    header = rows[start - 1] if start else ["file", "label"]
    name, group, flag, split = (column(header, n) for n in (columns.ID, columns.GROUP, columns.GRADABLE, columns.SPLIT))
    if answers:
        header = ["" if cell.startswith("score_") else cell for cell in header]
    labels, entries = _label_columns(header, table.path) if labelled else [], []
    purpose = column(header, columns.PICKED_FOR)
    for line, row in enumerate(rows[start:], start + 1):
        if not any(row) or (start and row == header):
            continue
        where = f"{table.path}, line {line}"
        if start and any(row[len(header) :]):
            raise InputError(f"{where}: more cells than the header has. Quote cells that hold the delimiter.")
        if not start and labelled and (len(row) < 2 or any(row[2:])):
            raise InputError(f"{table.path}: found no header for files and labels. Call them `file` and `label`.")
        if not start and labelled and heading(row[0]) in columns.ID:
            raise InputError(f"{table.path}: no column is headed as the label. Call it `label`.")
        cells: dict[int | None, str] = dict(enumerate(row))
        given = {label for index in labels if not is_missing(label := class_name(cells.get(index)))}
        if len(given) > 1:
            raise InputError(f"{where}: grades both eyes. Give one row an image, with one grade.")
        label = given.pop() if given and _is_gradable(class_name(cells.get(flag)), where) else ""
        about = cells.get(group, ""), split_of(cells.get(split, "")), cells.get(purpose, "")
        entries.append(Entry(line, cells.get(name, ""), label, *about))
    return entries


def _is_gradable(cell: str, where: str) -> bool:
    if is_missing(cell) or _YES.fullmatch(heading(cell)):
        return True
    if not _NO.fullmatch(heading(cell)):
        raise InputError(f"{where}: does {cell!r} mean gradable or not? Write 1 or 0.")
    return False


def _grade_headings(header: list[str]) -> list[int]:
    return [index for index, cell in enumerate(header) if GRADE_HEADING.fullmatch(heading(cell))]


def _label_columns(header: list[str], path: Path) -> list[int]:
    """One column, or one for each eye, of which a row fills one."""
    if (plain := columns.label_column(header, path)) is not None:
        return [plain]
    found = _grade_headings(header)
    eyes = [index for index in found if heading(header[index]).startswith(("left", "right"))]
    if len(found) > 1 and len(eyes) != 2:
        rivals = " and ".join(header[index] for index in found)
        raise InputError(f"{path}: the columns {rivals} could each be the label. Call just one `label`.")
    return eyes or found


@dataclass
class _Folder:
    """The samples below `root`, which is searched once."""

    root: Path

    @cached_property
    def samples(self) -> Unlabelled[list[Path]]:
        return unlabelled_files(self.root, SAMPLE_SUFFIXES, find_samples)

    @cached_property
    def index(self) -> dict[str, list[Path]]:
        return files_by_ending(self.root, self.samples.items)

    def label_table(self) -> tuple[Path, list[Entry]] | None:
        """`labels.csv`; or else, where the subfolders are not classes, the one table that labels the files."""
        beside = sorted(file for file in self.root.glob("[!.]*") if is_table(file)) if self.root.is_dir() else []
        found, read = (
            [file for file in beside if file.stem.lower() == "labels"],
            cache(lambda f: read_entries(Table(f))),
        )
        if beside and not found and not self._has_class_folders():
            # A competition's sample submission has the header of a label table, and made-up labels.
            found = [file for file in beside if "submission" not in file.stem.lower() and self._labels(file, read)]
        if len(found) > 1:
            raise InputError(f"{self.root}: holds {' and '.join(f.name for f in found)}. Give one as the input.")
        return (found[0], read(found[0])) if found else None

    def classes(self) -> Labelled[list[Path], Array]:
        parts = [name.split("/") for name in self.samples.ids]
        while len({below[0] for below in parts}) == 1 and len(parts[0]) > 1 and WRAPPER.fullmatch(parts[0][0]):
            parts = [below[1:] for below in parts]
        if loose := [file for file, below in zip(self.samples.items, parts, strict=True) if len(below) < 2]:
            raise (NoLabelsError if len(loose) == len(parts) else InputError)(
                f"{loose[0]} has no label. Put each file in a folder named after its class, "
                "or give a table with the columns `file` and `label` as the input."
            )
        names = [class_name(below[0]) for below in parts]
        if len(splits_among(set(names))) > 1:
            one = self.root / names[-1]
            raise InputError(f"{self.root}: holds splits, not classes. Give a label table, or a folder such as {one}.")
        return with_classes(self.samples, names)

    def labelled_by(
        self, origin: Path, table: Path, rows: list[Entry], splits: Sequence[str]
    ) -> Labelled[list[Path], Array]:
        graded = [entry for entry in rows if entry.label]
        note_left_out(table, len(rows) - len(graded), "with no label, or flagged as not gradable")
        wanted = [graded[row] for row in chosen([entry.split for entry in graded], splits, table)]
        inputs, entries = self.listed(origin, table, wanted)
        first: dict[str, Entry] = {}
        for name, entry in entries:
            if (other := first.setdefault(name, entry)).label != entry.label:
                raise InputError(f"{table}: lines {other.line} and {entry.line} give {name} two labels. Keep one.")
        if origin.is_dir():
            with suppress(InputError):  # the table may name files elsewhere
                note_left_out(origin, max(len(self.samples) - len(rows), 0), f"that {table.name} does not list", "file")
        return with_classes(inputs, [first[name].label for name in inputs.ids])

    def listed(
        self, origin: Path, table: Path, entries: list[Entry]
    ) -> tuple[Unlabelled[list[Path]], list[tuple[str, Entry]]]:
        """The files that entries name, and each entry with its file's id."""
        if not entries:
            raise InputError(f"{table}: has no rows with a file and its label. Fill it in.")
        named = [(Path(os.path.relpath(self._locate(entry, table), self.root)).as_posix(), entry) for entry in entries]
        group_of = {name: entry.group for name, entry in named}
        ids = sorted(group_of)
        groups = columns.owners([group_of[name] for name in ids]) if any(group_of.values()) else None
        return Unlabelled(origin, ids, [Path(os.path.normpath(self.root / name)) for name in ids], groups), named

    def _labels(self, table: Path, read: Callable[[Path], list[Entry]]) -> bool:
        """Whether a table gives labels to files that exist, unlike a read-me or a list of pairs of files."""
        with suppress(InputError):
            last = [entry for entry in read(table) if entry.label][-1:]
            return any(not e.label.lower().endswith(SAMPLE_SUFFIXES) and self._locate(e, table) for e in last)
        return False

    def _has_class_folders(self) -> bool:
        with suppress(InputError):
            return len(self.classes().classes) > 1
        return False

    def _locate(self, entry: Entry, table: Path) -> Path:
        """By its path from the table or by the end of its path, in any case, with or without its suffix."""
        name, where = entry.name.replace("\\", "/"), f"{table}, line {entry.line}"
        if name.lower().endswith(SAMPLE_SUFFIXES) and (self.root / name).is_file():
            return self.root / name
        # A table of slides names the scans, where the folder holds their embeddings.
        stem = re.sub(r"\.(svs|ndpi|mrxs|scn|tiff?|h5|pt)$", "", name := path_key(name))
        found = sorted(self.index.get(name) or self.index.get(stem) or ())
        if len(found) > 1 and (split := entry.split or split_of(table.stem)):  # `train.csv` speaks of `train_images/`
            found = [file for file in found if split_of(file.relative_to(self.root).parts[0]) == split] or found
        if len(found) > 1:
            raise InputError(f"{where}: {name!r} fits {found[0]} and {found[1]}. Give its path.")
        if not found:
            raise InputError(
                f"{where}: no file {entry.name!r} lies below {self.root}. "
                "Correct or remove the line; a header needs the columns `file` and `label`."
            )
        return found[0]
