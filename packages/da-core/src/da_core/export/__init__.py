"""A model as one ONNX file, made by tracing the code that predicts. The modules below need the extra `onnx`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

# An ndonnx array: it has no values, and records what is computed from it.
type Traced = Any


@dataclass(frozen=True)
class Graph:
    """A classifier from its `input`, which is `tracing.images()` or `tracing.rows(width)`, to its answers.

    `embeddings` repeats the predictor's `embed`, and `scores` its scores where they are not the probabilities.
    In a `bag`, the rows are the tiles of one slide. `columns` are the names of the rows' columns, if they have any.
    """

    input: Traced
    embeddings: Traced
    probabilities: Traced
    classes: Sequence[str]
    scores: Traced = None
    bag: bool = False
    columns: Sequence[str] = ()
