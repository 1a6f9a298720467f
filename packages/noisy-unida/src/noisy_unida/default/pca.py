"""The space that the method works in: a few hundred principal directions, at unit scale."""

import numpy as np
from da_core.data import Array
from da_core.data.chunks import chunks, sample_rows, spread
from da_core.models.array_api import by_chunks, namespace
from da_core.models.linalg import principal_directions

DIRECTIONS, SAMPLE_ROWS = 256, 4096


def projection(source: Array, target: Array | None = None) -> tuple[Array, Array]:
    """A centre and a basis. The target helps to choose it, since new classes lie where the source has nothing."""
    random = np.random.default_rng(0)
    samples = [sample_rows(rows, SAMPLE_ROWS, random) for rows in (source, target) if rows is not None]
    centre = spread(samples[0])[0]
    pooled = np.vstack(samples) - centre
    basis = principal_directions(pooled / spread(pooled)[1], DIRECTIONS)
    return centre, basis / np.float32(spread(pooled @ basis)[1])


def project(rows: Array, centre: Array, basis: Array) -> Array:
    return np.vstack([(np.asarray(rows[part], np.float32) - centre) @ basis for part in chunks(rows)])


def coordinates(rows: Array, centre: Array, basis: Array) -> Array:
    """`project`, and in one more column the length of what the basis misses. That part is what is new in a row."""

    def of(part: Array) -> Array:
        centred, xp = part - centre, namespace(part)
        inside, whole = centred @ basis, centred * np.linalg.norm(basis[:, 0])
        missed = xp.vecdot(whole, whole) - xp.vecdot(inside, inside)
        return xp.concat([inside, xp.sqrt(xp.maximum(missed, 0))[:, None]], axis=1)

    return by_chunks(of, rows)


def within_basis(rows: Array) -> Array:
    """`coordinates` with zeros in the last column: what the basis misses of two rows is no likeness between them."""
    return np.column_stack([rows[:, :-1], np.zeros_like(rows[:, 0])])
