"""Working through arrays that may be larger than memory."""

from collections.abc import Iterator

from da_core.data import Array

CHUNK_VALUES = 2**21


def chunks(x: Array, width: int | None = None) -> Iterator[slice]:
    """Slices that cover the rows of `x`, a few megabytes at a time when each row takes `width` values."""
    step = max(CHUNK_VALUES // (width or x.shape[1]), 1)
    return (slice(start, start + step) for start in range(0, len(x), step))
