"""Knowing a grader by its answers to fixed drawings: a function, file or server can change under its name."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from da_core import InputError
from da_core.data import Array
from da_core.storage.cache import fingerprint
from PIL import Image

from gues.black_box import LEAST_PROBABILITY, BlackBox, ServerError
from gues.synthetic import Camera, fundus

# In the mean of the log probabilities: more than another device's rounding, and less than one changed grade.
TOLERANCE = 0.05


def probe(grader: BlackBox, shape: Sequence[int]) -> dict[str, Any]:
    """The answers at this height and width. A grader that answers at random is allowed its own spread."""
    first, second = _answers(grader, shape), _answers(grader, shape)
    tolerance = TOLERANCE + 3 * float(np.abs(first - second).mean())
    return {"shape": shape, "drawings": fingerprint(*drawings()), "answers": first.tolist(), "tolerance": tolerance}


def is_unchanged(grader: BlackBox, earlier: Mapping[str, Any]) -> bool:
    if earlier["drawings"] != fingerprint(*drawings()):  # another release of NumPy or Pillow may draw otherwise
        return True
    return bool(np.abs(_answers(grader, earlier["shape"]) - earlier["answers"]).mean() <= earlier["tolerance"])


def drawings() -> Iterator[Array]:
    """Every grade, from nearly black to nearly white, so that even a grader of bare grades answers in many ways."""
    random = np.random.default_rng(0)
    for index, exposure in enumerate(np.linspace(-0.9, 0.9, 13)):
        yield ((1 - abs(exposure)) * fundus(index % 5, Camera(), random) + 255 * max(exposure, 0)).astype(np.uint8)


def _answers(grader: BlackBox, shape: Sequence[int]) -> Array:
    """Log probabilities, or zeros where the grader refuses a drawing."""
    rows = []
    for drawing in drawings():
        try:
            rows.append(grader(np.array(Image.fromarray(drawing).resize((shape[1], shape[0])))[None])[0])
        except ServerError:
            raise
        except InputError:
            rows.append(np.ones(len(grader.classes)))
    return np.log(np.clip(rows, LEAST_PROBABILITY, 1)).round(3)
