"""The space that the method works in: a few hundred principal directions, at unit scale."""

import numpy as np
from da_core.data import Array
from da_core.data.chunks import chunks, sample_rows, spread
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
