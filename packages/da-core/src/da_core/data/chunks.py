"""Working through arrays that may be larger than memory."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import IO

import numpy as np
from numpy.typing import DTypeLike

from da_core.data import Array
from da_core.threads import single_threaded_blas

CHUNK_VALUES, MOST_WORKERS = 2**21, 16


def chunks(x: Array, width: int | None = None) -> Iterator[slice]:
    """Slices that cover the rows of `x`, a few megabytes at a time when each row takes `width` values."""
    step = max(CHUNK_VALUES // (width or x.shape[1]), 1)
    return (slice(start, start + step) for start in range(0, len(x), step))


def is_small(x: Array) -> bool:
    """Whether threads would cost more than they save."""
    return x.size < 4 * CHUNK_VALUES


def in_shares[T](work: Callable[[Iterator[slice]], T], x: Array) -> list[T]:
    """`work` on each core's share of the chunks of `x`. NumPy itself would spread only the matrix products."""
    if is_small(x):
        return [work(chunks(x))]
    with single_threaded_blas() as threads, ThreadPoolExecutor(workers := min(threads, MOST_WORKERS)) as pool:
        # Smaller chunks for more workers, so that memory does not grow with the cores.
        shares = [islice(chunks(x, workers * x.shape[1]), first, None, workers) for first in range(workers)]
        return list(pool.map(work, shares))


def on_disk(file: IO[bytes], dtype: DTypeLike, shape: tuple[int, ...]) -> Array:
    """An array mapped onto the rest of a file. Its room is written first: a full disk would otherwise crash us."""
    start, size = file.tell(), math.prod(shape) * np.dtype(dtype).itemsize
    for done in range(0, size, CHUNK_VALUES):
        file.write(bytes(min(CHUNK_VALUES, size - done)))
    file.flush()
    return np.memmap(file, dtype, "r+", start, shape)


def sample_rows(x: Array, most: int, random: np.random.Generator) -> Array:
    """Up to `most` random rows, in their order, in memory as float32."""
    return np.asarray(x[np.sort(random.choice(len(x), most, replace=False))] if len(x) > most else x, np.float32)


def spread(x: Array) -> tuple[Array, float]:
    """The mean row, and one scale for all columns: their root-mean-square deviation, or 1 if nothing varies."""
    centre = x.mean(0, dtype=np.float64).astype(np.float32)
    squares = sum(float(np.square(x[part] - centre).sum()) for part in chunks(x))
    return centre, math.sqrt(squares / x.size) or 1.0
