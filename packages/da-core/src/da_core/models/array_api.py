"""Arithmetic that runs on NumPy's arrays and on the traced ones of `export` alike, by the array API standard."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from da_core.data import Array
from da_core.data.chunks import chunks


def namespace(x: Array) -> Any:
    """NumPy, or ndonnx for a traced array."""
    return x.__array_namespace__()


def is_traced(x: object) -> bool:
    return hasattr(x, "unwrap_spox")


def softmax(logits: Array) -> Array:
    """Of each row."""
    xp = namespace(logits)
    powers = xp.exp(logits - xp.max(logits, axis=1, keepdims=True))
    return powers / xp.sum(powers, axis=1, keepdims=True)


def rows_at(table: Array, positions: Array, count: int) -> Array:
    """`table[positions]`, for `count` positions a row."""
    xp = namespace(positions)
    rows = xp.take(xp.asarray(table), xp.reshape(positions, (-1,)), axis=0)
    return xp.reshape(rows, (-1, count, table.shape[1]))


def call_torch(function: Callable[..., Any], x: Array, shape: Sequence[int]) -> Any:
    """The array or arrays that a torch module or function on the CPU gives for N × `shape` values."""
    if is_traced(x):
        from da_core.export.tracing import through_torch

        return through_torch(function, x, shape)
    import torch

    with torch.inference_mode():
        found = function(torch.from_numpy(x).float())
    return tuple(part.numpy() for part in found) if isinstance(found, tuple) else found.numpy()


def by_chunks(function: Callable[..., Array], *arrays: Array, width: int | None = None) -> Array:
    """`function` of float32 rows, a few megabytes at a time when each takes `width` values. A trace takes them all."""
    if is_traced(arrays[0]):
        return function(*arrays)
    parts = ([np.asarray(x[part], np.float32) for x in arrays] for part in chunks(arrays[0], width))
    return np.concatenate([function(*part) for part in parts])
