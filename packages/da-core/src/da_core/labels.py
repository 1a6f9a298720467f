"""Files with one class each: class folders, a folder with a label table, or a table or list on its own."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from da_core import tables
from da_core.data import Array, Labelled, Unlabelled, with_classes
from da_core.errors import InputError, NoLabelsError, reading
from da_core.folders import files_by_ending, path_key, unlabelled_files
from da_core.images import require_one_scale

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
GRADABLE_COLUMNS = ("gradable", "gradeable", "is_gradable", "adjudicated_gradable")
SPLIT_NAMES = {"train", "training", "val", "valid", "validation", "test", "testing"}
# Headings such as `adjudicated_dr_grade` or `Retinopathy grade`, for tables that have none of the plain ones.
GRADE_HEADING = re.compile(r"(\w+_)?(dr|icdr|retinopathy)_(grade|level|severity|stage)s?|severity|grades")


class Entry(NamedTuple):
    line: int
    name: str
    label: str
    group: str


def labelled_files(path: Path, suffixes: tuple[str, ...]) -> Labelled[list[Path], Array]:
    """Files and their classes, sorted by id. Rows with no label, or flagged as not gradable, are left out."""
    table = path if is_table(path) else _table_in(path, suffixes)
    data = _tabled(path, table, suffixes) if table else _class_folders(path, suffixes)
    require_one_scale(data.inputs.items)
    return data


def plain_files(path: Path, suffixes: tuple[str, ...]) -> Unlabelled[list[Path]]:
    """The files below a folder, with no table opened; or, given a table, the files that it names."""
    if is_table(path):
        data = _listed(path, path, read_entries(path, suffixes, labelled=False), suffixes)[0]
    else:
        data = unlabelled_files(path, suffixes)
    require_one_scale(data.items)
    return data


def is_table(path: Path) -> bool:
    return path.suffix.lower() in TABLE_SUFFIXES and not path.is_dir()


def read_entries(path: Path, suffixes: tuple[str, ...], *, labelled: bool) -> list[Entry]:
    """The rows below the header or, where there is none, each line as a file name and then a label."""

    def is_header(row: list[str]) -> bool:
        has_label = not labelled or tables.column(row, tables.LABEL_COLUMNS) is not None or bool(_grade_headings(row))
        return has_label and tables.column(row, tables.ID_COLUMNS) is not None

    if path.suffix.lower() == ".xlsx":
        rows = tables.sheet_rows(path, is_header)
    elif delimiter := tables.delimiter_of(path, is_header) or tables.delimiter_of(path, lambda row: len(row) == 2):
        rows = list(tables.text_rows(path, delimiter))
    else:
        with reading(path, "a UTF-8 list", "Save it as UTF-8."):
            lines = [line.strip() for line in path.read_text("utf-8-sig").splitlines()]
        rows = [[line] if line.lower().endswith(suffixes) else line.rsplit(None, 1) for line in lines]

    start = next((index + 1 for index, row in enumerate(rows) if is_header(row)), 0)
    header = rows[start - 1] if start else ["file", "label"]
    name, group = tables.column(header, tables.ID_COLUMNS), tables.column(header, tables.GROUP_COLUMNS)
    labels = _label_columns(header, path) if labelled else []
    flag = tables.column(header, GRADABLE_COLUMNS)
    entries = []
    for line, row in enumerate(rows[start:], start + 1):
        if not any(row) or (start and row == header):
            continue
        if start and any(row[len(header) :]):
            raise InputError(
                f"{path}, line {line}: more cells than the header has. Quote cells that hold the delimiter."
            )
        if not start and labelled and (len(row) < 2 or any(row[2:])):
            raise InputError(
                f"{path}: found no header for the files and their labels. Call the columns `file` and `label`."
            )
        cells: dict[int | None, str] = dict(enumerate(row))
        given = {tables.class_name(cells.get(index)) for index in labels} - tables.MISSING
        if len(given) > 1:
            raise InputError(f"{path}, line {line}: grades both eyes. Give one row an image, with one grade.")
        is_gradable = tables.class_name(cells.get(flag)).lower() not in ("0", "no", "false")
        label = given.pop() if given and is_gradable else ""
        entries.append(Entry(line, cells.get(name, ""), label, cells.get(group, "")))
    return entries


def _tabled(path: Path, table: Path, suffixes: tuple[str, ...]) -> Labelled[list[Path], Array]:
    rows = read_entries(table, suffixes, labelled=True)
    graded = [entry for entry in rows if entry.label not in tables.MISSING]
    inputs, entries = _listed(path, table, graded, suffixes)
    first: dict[str, Entry] = {}
    for name, entry in entries:
        if (other := first.setdefault(name, entry)).label != entry.label:
            raise InputError(f"{table}: lines {other.line} and {entry.line} give {name} different labels. Keep one.")
    tables.note_left_out(table, len(rows) - len(graded), "with no label, or flagged as not gradable")
    return with_classes(inputs, [first[name].label for name in inputs.ids])


def _grade_headings(header: list[str]) -> list[int]:
    return [index for index, cell in enumerate(header) if GRADE_HEADING.fullmatch(tables.heading(cell))]


def _label_columns(header: list[str], path: Path) -> list[int]:
    """One column, or one for each eye, of which a row fills one."""
    if (plain := tables.label_column(header, path)) is not None:
        return [plain]
    found = _grade_headings(header)
    eyes = [index for index in found if tables.heading(header[index]).startswith(("left_", "right_"))]
    if len(found) > 1 and len(eyes) != 2:
        rivals = " and ".join(header[index] for index in found)
        raise InputError(f"{path}: the columns {rivals} could each be the label. Call just one `label`.")
    return eyes or found


def _table_in(folder: Path, suffixes: tuple[str, ...]) -> Path | None:
    """`labels.csv`; or else, where the subfolders are not classes, the one table that labels the folder's files."""
    beside = sorted(file for file in folder.glob("[!.]*") if is_table(file)) if folder.is_dir() else []
    found = [table for table in beside if table.stem.lower() == "labels"]
    if beside and not found and not _has_class_folders(folder, suffixes):
        # A competition's sample submission has the header of a label table, and made-up labels.
        found = [table for table in beside if "submission" not in table.stem.lower() and _labels(table, suffixes)]
    if len(found) > 1:
        raise InputError(f"{folder}: holds {' and '.join(f.name for f in found)}. Give the one to use as the input.")
    return found[0] if found else None


def _labels(table: Path, suffixes: tuple[str, ...]) -> bool:
    """Whether a table gives labels to files that exist, unlike a read-me or a list of pairs of files."""
    try:
        entries = [entry for entry in read_entries(table, suffixes, labelled=True) if entry.label]
        return bool(
            entries and not entries[-1].label.lower().endswith(suffixes) and _locator(table, suffixes)(entries[-1])
        )
    except InputError:
        return False


def _has_class_folders(root: Path, suffixes: tuple[str, ...]) -> bool:
    try:
        return len(_class_folders(root, suffixes).classes) > 1
    except InputError:
        return False


def _class_folders(root: Path, suffixes: tuple[str, ...]) -> Labelled[list[Path], Array]:
    inputs = unlabelled_files(root, suffixes)
    # Office-31 and others keep their class folders inside `images/`.
    depth = int(all(name.startswith("images/") for name in inputs.ids))
    parts = [name.split("/")[depth:] for name in inputs.ids]
    if loose := [file for file, below in zip(inputs.items, parts, strict=True) if len(below) < 2]:
        error = NoLabelsError if len(loose) == len(parts) else InputError
        raise error(
            f"{loose[0]} has no label. Put each file in a folder named after its class, "
            "or give a table with the columns `file` and `label` as the input."
        )
    names = [tables.class_name(below[0]) for below in parts]
    if len({_split(name) for name in names} & SPLIT_NAMES) > 1:
        raise InputError(
            f"{root}: holds splits, not classes. Give a label table, or one of its folders, such as {root / names[-1]}."
        )
    return with_classes(inputs, names)


def _split(name: str) -> str:
    """`train`, for `Train` and `train_images` alike."""
    return re.sub(r"_?(images?|imgs?|set|data|labels?)$", "", tables.heading(name))


def _listed(
    origin: Path, table: Path, entries: list[Entry], suffixes: tuple[str, ...]
) -> tuple[Unlabelled[list[Path]], list[tuple[str, Entry]]]:
    """The files that entries name, and each entry with its file's id."""
    if not entries:
        raise InputError(f"{table}: has no rows with a file and its label. Fill it in.")
    root, locate = table.parent, _locator(table, suffixes)
    named = [(Path(os.path.relpath(locate(entry), root)).as_posix(), entry) for entry in entries]
    group_of = {name: entry.group for name, entry in named}
    ids = sorted(group_of)
    groups = tables.owners([group_of[name] for name in ids]) if any(group_of.values()) else None
    return Unlabelled(origin, ids, [Path(os.path.normpath(root / name)) for name in ids], groups), named


def _locator(table: Path, suffixes: tuple[str, ...]) -> Callable[[Entry], Path]:
    """Finds a file by its path from the table or by the end of its path, in any case, with or without its suffix."""
    index: dict[str, list[Path]] = {}

    def locate(entry: Entry) -> Path:
        name = entry.name.replace("\\", "/")
        if name.lower().endswith(suffixes) and (table.parent / name).is_file():
            return table.parent / name
        if not index:
            index.update(files_by_ending(table.parent, suffixes))
        name = path_key(name)
        # A table of slides names the scans, where the folder holds their embeddings.
        found = sorted(index.get(name) or index.get(re.sub(r"\.(svs|ndpi|mrxs|scn|tiff?)$", "", name)) or ())
        if len(found) > 1:  # `train.csv` speaks of `train/` or `train_images/`
            found = [f for f in found if _split(f.relative_to(table.parent).parts[0]) == _split(table.stem)] or found
        if len(found) > 1:
            raise InputError(f"{table}, line {entry.line}: {name!r} fits {found[0]} and {found[1]}. Give its path.")
        if not found and tables.heading(entry.name) in tables.ID_COLUMNS:
            raise InputError(f"{table}: no column is headed as the label. Call it `label`.")
        if not found:
            raise InputError(
                f"{table}, line {entry.line}: no file {entry.name!r} below {table.parent} ends in one of "
                f"{' '.join(suffixes)}. Correct or remove the line; a header needs the columns `file` and `label`."
            )
        return found[0]

    return locate
