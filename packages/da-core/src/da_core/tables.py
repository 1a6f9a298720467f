"""Tables as people save them, and CSV files that are safe to open in a spreadsheet."""

import csv
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from da_core.errors import InputError, reading
from da_core.notes import notes

DELIMITERS = (",", ";", "\t", "|")
# By priority: a table with `image` and `id` is keyed by `image`.
ID_COLUMNS = (
    *("path", "file_path", "filepath", "file", "filename", "file_name", "image", "image_id", "image_name"),
    *("id_code", "image_path", "id", "slide_id", "slide", "name"),
)
LABEL_COLUMNS = ("label", "labels", "y", "class", "grade", "diagnosis", "level", "category", "target")
GROUP_COLUMNS = ("group", "patient", "patient_id", "case_id", "case", "subject", "subject_id", "slide_id", "slide")
# What spreadsheets, R and databases write for "no value". `None` is left out: it is a common grade.
MISSING = frozenset(
    {"", "NA", "N/A", "n/a", "NaN", "nan", "<NA>", "NULL", "null", "#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?"}
)
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")


def text_rows(path: Path, delimiter: str) -> Iterator[list[str]]:
    """The cells of each line, stripped, as text."""
    with reading(path, "a UTF-8 table", "Save it as CSV UTF-8."), path.open(encoding="utf-8-sig", newline="") as file:
        for row in csv.reader(file, delimiter=delimiter, skipinitialspace=True):
            yield [plain(cell.strip()) for cell in row]


def sheet_rows(path: Path, fits: Callable[[list[str]], bool]) -> list[list[str]]:
    """The cells, as text, of a workbook's first sheet with a row that `fits`, or else of its first sheet."""
    import pandas as pd

    with reading(path, "an Excel workbook"):
        book = pd.read_excel(path, sheet_name=None, header=None, dtype=str, keep_default_na=False)
    sheets = [[[cell.strip() for cell in row] for row in sheet.fillna("").to_numpy()] for sheet in book.values()]
    return next((rows for rows in sheets if any(map(fits, rows))), sheets[0])


def delimiter_of(path: Path, fits: Callable[[list[str]], bool]) -> str | None:
    """The delimiter under which one of the first lines `fits`."""
    return next((mark for mark in DELIMITERS if any(map(fits, itertools.islice(text_rows(path, mark), 30)))), None)


def heading(cell: str) -> str:
    """`Image ID` and `image-id` are both `image_id`."""
    return re.sub(r"[\s_-]+", "_", cell.strip().lower())


def column(header: Sequence[str], names: Sequence[str]) -> int | None:
    """The position of the first of `names` that the header has."""
    headings = [heading(cell) for cell in header]
    return next((headings.index(name) for name in names if name in headings), None)


def label_column(header: Sequence[str], path: Path) -> int | None:
    """The column of labels. Of several that could be, only one called `label` is beyond doubt."""
    found = [cell for cell in header if heading(cell) in LABEL_COLUMNS]
    if len(found) > 1 and [heading(cell) for cell in found].count("label") != 1:
        raise InputError(f"{path}: the columns {' and '.join(found)} could each be the label. Call just one `label`.")
    return column(header, LABEL_COLUMNS)


def class_name(value: object) -> str:
    """A label as text. Spreadsheets and NumPy write grade 2 as `2.0` or `2.00e+00`, which must stay the same class."""
    text = unicodedata.normalize("NFKC", as_text(value)).strip()
    spelt_long = re.fullmatch(r"-?\d+([.,]\d+|([.,]\d+)?[eE][+-]\d\d?)", text)
    if spelt_long and (number := float(text.replace(",", "."))).is_integer():
        return str(int(number))
    return text


def as_text(value: object) -> str:
    return "" if value is None else (value.decode() if isinstance(value, bytes) else str(value)).strip()


def owners(cells: Sequence[str]) -> list[str]:
    """A column of groups, in which a sample that has none gets one of its own."""
    return [f"row {row}" if cell in MISSING else class_name(cell) for row, cell in enumerate(cells)]


def note_left_out(origin: Path, count: int, reason: str) -> None:
    if count:
        notes.warning("%s: left out %d %s %s", origin, count, "sample" + "s" * (count > 1), reason)


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]], *, append: bool = False) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe, which our readers take off."""
    with path.open("a" if append else "w", encoding="utf-8", errors="surrogateescape", newline="") as file:
        # A lone carriage return may go unquoted, and would end the row.
        usual, quoting = (csv.writer(file, lineterminator="\n", quoting=q) for q in (csv.QUOTE_MINIMAL, csv.QUOTE_ALL))
        for row in itertools.chain([] if file.tell() else [header], rows):
            cells = [f"'{cell}" if isinstance(cell, str) and _is_formula(cell) else cell for cell in row]
            (quoting if any(isinstance(cell, str) and "\r" in cell for cell in row) else usual).writerow(cells)


def plain(cell: str) -> str:
    """A cell without the apostrophe that `write_csv` adds."""
    return cell[1:] if cell.startswith("'") and _is_formula(cell[1:]) else cell


def _is_formula(cell: str) -> bool:
    """Apostrophes in front do not count, so that a cell that has its own gets one more, and keeps them."""
    cell = cell.lstrip("'")
    return len(cell) > 1 and cell[0] in "=+-@\t\r" and not is_number(cell)
