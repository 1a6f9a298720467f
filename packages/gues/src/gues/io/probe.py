"""Knowing a grader by its answers to fixed drawings: a function, file or server can change under its name."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from da_core import InputError
from da_core.data import Array
from da_core.storage.cache import fingerprint
from PIL import Image

from gues.io.black_box import LEAST_PROBABILITY, BlackBox, ServerError
from gues.synthetic import SIDE, Camera, fundus

# In the mean of the log probabilities: more than another device's rounding, and less than one changed grade.
TOLERANCE = 0.05
DRAWINGS = 13


def probed(grader: BlackBox, shape: Sequence[int]) -> dict[str, Any]:
    """The answers at this height and width. A grader that answers at random is allowed its own spread."""
    first, second = _answers(grader, shape), _answers(grader, shape)
    tolerance = TOLERANCE + 3 * float(np.abs(first - second).mean())
    return {"shape": shape, "drawings": fingerprint(drawing(0)), "answers": first.tolist(), "tolerance": tolerance}


def require_same_grader(grader: BlackBox, record: Mapping[str, Any], folder: Path) -> None:
    """A file or a server may move, and a function may be imported in another way."""
    records = grader.record, record
    now, then = (r.get("digest") or r["kind"] == "server" or r["name"].rpartition(":")[2] for r in records)
    same, probe = now == then, grader.probe
    if same and probe and probe["drawings"] == fingerprint(drawing(0)):  # another Pillow may draw otherwise
        same = np.abs(_answers(grader, probe["shape"]) - probe["answers"]).mean() <= probe["tolerance"]
    if not same:
        raise InputError(
            f"{grader.name} is not the grader that {folder} was adapted with, or it answers otherwise now. "
            "Give that one, or adapt anew with another --out."
        )


def drawing(exposure: float, shape: Sequence[int] = (SIDE, SIDE), grade: int = 0) -> Array:
    """A batch of one image, which is black at the exposure −1 and white at 1."""
    pixels = (1 - abs(exposure)) * fundus(grade, Camera(), np.random.default_rng(grade)) + 255 * max(exposure, 0)
    return np.array(Image.fromarray(pixels.astype(np.uint8)).resize((shape[1], shape[0])))[None]


def _answers(grader: BlackBox, shape: Sequence[int]) -> Array:
    """Log probabilities, or zeros where it refuses. The drawings vary so much that even bare grades do."""
    rows = np.ones((DRAWINGS, len(grader.classes)))
    for index, exposure in enumerate(np.linspace(-0.9, 0.9, DRAWINGS)):
        try:
            rows[index] = grader(drawing(exposure, shape, index % 5))[0]
        except InputError as error:
            if isinstance(error, ServerError):
                raise
    return np.log(rows.clip(LEAST_PROBABILITY)).round(3)
