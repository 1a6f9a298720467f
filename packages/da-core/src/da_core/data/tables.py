"""Tables as people save them, and tables that are safe to open in a spreadsheet."""

import csv
import io
import itertools
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from charset_normalizer import from_bytes

from da_core.errors import InputError, reading

# A label table is too short for a wider guess: Western accents would pass for Korean or Urdu.
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
DELIMITERS = (",", ";", "\t", "|")
SHEET_ROWS = 2**20
# What spreadsheets, in any language, R and databases write for "no value". `None` is left out: it is a common grade.
_MISSING = re.compile(r"|NA|[Nn]/[Aa]|NaN|nan|<NA>|NULL|null|#(N/[ADBV]|NV|Н/Д|GETTING_DATA|#+|\S+[!?])|Err:\d+")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")


def read_text(path: Path) -> str:
    with reading(path, "text"):
        # By its own ranking, the library reads a short table's `≥` as three letters of Windows-1252.
        readings = from_bytes(path.read_bytes(), cp_isolation=ENCODINGS, threshold=math.inf)
        plausible = (found for found in readings if found.encoding != "cp1252" or found.chaos < 0.2)
        if (decoded := min(plausible, key=lambda found: ENCODINGS.index(found.encoding), default=None)) is None:
            raise InputError(f"{path}: is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return str(decoded)


@dataclass(frozen=True)
class Table:
    """A workbook or a file of delimited text, which is read once."""

    path: Path

    @cached_property
    def text(self) -> str:
        return read_text(self.path)

    def top(self, delimiter: str) -> list[list[str]]:
        """The first rows, as they would be with this delimiter."""
        return list(itertools.islice(self._cells(delimiter), 30))

    def rows(self, *fits: Callable[[list[str]], bool]) -> list[list[str]] | None:
        """All cells as text: of the sheet, or by the delimiter, that gives a row which passes the earliest test."""
        if self.path.suffix.lower() == ".xlsx":
            sheets = self._sheets()
            return next((rows for test in fits for rows in sheets if any(map(test, rows))), sheets[0])
        if not (mark := next((m for test in fits for m in DELIMITERS if any(map(test, self.top(m)))), None)):
            return None
        rows = list(self._cells(mark))
        for line, row in enumerate(rows, 1):
            if any("\n" in cell.replace("\r", "\n") for cell in row) and self._swallows(row, mark):
                raise InputError(f"{self.path}, row {line}: a quote opens here and runs over later rows. Remove it.")
        return rows

    def _swallows(self, row: list[str], delimiter: str) -> bool:
        """Whether a cell of several lines is a stray quote's work: its lines look like rows, or it never ends."""
        lines = [line for cell in row for line in cell.splitlines()[1:]]
        ends = self.text.count('"') % 2 == 0
        return any(delimiter in line and not (ends and " " in line.partition(delimiter)[0]) for line in lines)

    def _cells(self, delimiter: str) -> Iterator[list[str]]:
        lines = (line[0] for line in re.finditer(r"[^\r\n]*(\r\n?|\n)|.+", self.text))
        with reading(self.path, "a table", "Look for a quote that is not closed."):
            for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True):
                yield [plain(cell.strip()) for cell in row]

    def _sheets(self) -> list[list[list[str]]]:
        import pandas as pd

        with reading(self.path, "an Excel workbook"):
            book = pd.read_excel(self.path, sheet_name=None, header=None, dtype=str, keep_default_na=False)
        return [[[cell.strip() for cell in row] for row in sheet.fillna("").to_numpy()] for sheet in book.values()]


def class_name(value: object) -> str:
    """A label as text. Spreadsheets and NumPy write grade 2 as `2.0` or `2.00e+00`, which must stay the same class."""
    text = unicodedata.normalize("NFKC", as_text(value)).strip()
    spelt_long = re.fullmatch(r"-?\d+([.,]\d+|([.,]\d+)?[eE][+-]\d\d?)", text)
    if spelt_long and (number := float(text.replace(",", "."))).is_integer():
        return str(int(number))
    return text


def as_text(value: object) -> str:
    return "" if value is None else (value.decode() if isinstance(value, bytes) else str(value)).strip()


def is_missing(cell: str) -> bool:
    return bool(_MISSING.fullmatch(cell))


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A workbook, in which text has cells of that type, if the name ends in `.xlsx`; otherwise CSV."""
    if path.suffix.lower() != ".xlsx":
        return write_csv(path, header, rows)
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, Cell, WriteOnlyCell

    table = list(itertools.islice(itertools.chain([header], rows), SHEET_ROWS + 1))
    if len(table) > SHEET_ROWS or any(ILLEGAL_CHARACTERS_RE.search(str(value)) for row in table for value in row):
        raise InputError(f"{path.name}: a sheet holds {SHEET_ROWS:,} rows, and no control characters. Write CSV.")
    sheet = (book := Workbook(write_only=True)).create_sheet()

    def text(value: str) -> Cell:
        cell = WriteOnlyCell(sheet, value)
        cell.data_type, cell.number_format = "s", "@"
        return cell

    for row in table:
        sheet.append([text(value) if isinstance(value, str) else value for value in row])
    book.save(buffer := io.BytesIO())
    path.write_bytes(buffer.getbuffer())
    return None


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]], *, append: bool = False) -> None:
    """Text with which a spreadsheet could call a function gets a leading apostrophe, which our readers take off."""
    with path.open("a" if append else "w", encoding="utf-8", errors="surrogateescape", newline="") as file:
        # A lone carriage return may go unquoted, and would end the row.
        usual, quoting = (csv.writer(file, lineterminator="\n", quoting=q) for q in (csv.QUOTE_MINIMAL, csv.QUOTE_ALL))
        for row in itertools.chain([] if file.tell() else [header], rows):
            cells = [f"'{cell}" if isinstance(cell, str) and _could_call(cell) else cell for cell in row]
            (quoting if any(isinstance(cell, str) and "\r" in cell for cell in row) else usual).writerow(cells)


def plain(cell: str) -> str:
    """A cell without the apostrophe that `write_csv` adds."""
    return cell[1:] if cell.startswith("'") and _starts_a_formula(cell[1:]) else cell


def _starts_a_formula(cell: str) -> bool:
    """Apostrophes in front do not count, so that a cell that has its own gets one more, and keeps them."""
    cell = cell.lstrip("'")
    return len(cell) > 1 and cell[0] in "=+-@\t\r" and not is_number(cell)


def _could_call(cell: str) -> bool:
    """A sign before plain words, as in `-ve`, reaches no function: that takes a bracket, a bar or the like."""
    return _starts_a_formula(cell) and not re.fullmatch(r"[+-][\w .+/-]*", cell)
