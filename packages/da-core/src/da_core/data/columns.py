"""What the columns of a table mean, by their headings."""

import re
from collections.abc import Sequence
from pathlib import Path

from da_core.data.tables import class_name, is_missing
from da_core.errors import InputError

# By priority: a table with `image` and `id` is keyed by `image`.
ID = (
    *("path", "filepath", "file", "filename", "image", "imageid", "imagename", "idcode", "imagepath", "imagefile"),
    *("img", "imgid", "imgname", "imgpath", "id", "ids", "slideid", "slide", "name"),
)
LABEL = ("label", "labels", "y", "class", "grade", "diagnosis", "level", "category", "target")
_OWNERS = ("group", "patient", "case", "subject", "participant", "donor", "slide")
GROUP = tuple(owner + ending for owner in _OWNERS for ending in ("", "s", "id", "no", "nr", "number", "code"))
GRADABLE = ("gradable", "gradeable", "isgradable", "adjudicatedgradable", "gradability")
PICKED_FOR = ("pickedfor",)
SPLIT = ("split", "subset", "partition", "set")


def heading(cell: str) -> str:
    """`Image ID`, `ImageID` and `image_id` are all `imageid`."""
    return re.sub(r"[\W_]", "", class_name(cell).casefold())


def column(header: Sequence[str], names: Sequence[str]) -> int | None:
    """The position of the first of `names` that the header has."""
    headings = [heading(cell) for cell in header]
    return next((headings.index(name) for name in names if name in headings), None)


def label_column(header: Sequence[str], path: Path) -> int | None:
    """The column of true labels. Of several that could be, only one called `label` is beyond doubt."""
    if are_predictions(header):
        raise InputError(
            f"{path}: holds a model's predictions, not true labels. If you have checked every one, "
            "keep just the columns `id` and `label`."
        )
    found = [cell for cell in header if heading(cell) in LABEL]
    if len(found) > 1 and [heading(cell) for cell in found].count("label") != 1:
        raise InputError(f"{path}: the columns {' and '.join(found)} could each be the label. Call just one `label`.")
    return column(header, LABEL)


def are_predictions(header: Sequence[str]) -> bool:
    """Whether `predict` wrote this table, or it lists doubtful labels."""
    scored = sum(cell.startswith("score_") for cell in header) > 1
    return {"id", "label"} <= set(header) and (scored or "likely_label" in header or {"score", "x0"} <= set(header))


def owners(cells: Sequence[str]) -> list[str]:
    """A column of groups, in which a sample that has none gets one of its own."""
    return [f"row {row}" if is_missing(cell) else class_name(cell) for row, cell in enumerate(cells)]
