"""Deciding by class prototypes. A sample is unknown when even its closest prototype is too far."""

from dataclasses import dataclass

import numpy as np
from da_core.data import Array
from da_core.data.chunks import chunks
from da_core.models.linalg import nearest, unit

from noisy_unida.default.pca import project

VOTERS = 3


@dataclass(frozen=True)
class Prototypes:
    """All rows are of unit length in the space (x − centre)·basis.

    `anchors` are target samples and `consensus` their averages over their neighbourhoods. A sample borrows `reach` of
    that from its nearest anchors, less if they are further than the cosine `closeness`. A source-only model has none.
    """

    centre: Array
    basis: Array
    means: Array
    threshold: Array
    anchors: Array
    consensus: Array
    reach: Array
    closeness: Array

    def place(self, x: Array) -> Array:
        """Rows in the prototypes' space. Each result depends on its own row alone."""
        parts = (unit(project(x[part], self.centre, self.basis)) for part in chunks(x))
        return np.vstack([self.borrow(z, nearest(z, self.anchors, VOTERS)) if len(self.anchors) else z for z in parts])

    def judge(self, placed: Array) -> tuple[Array, Array]:
        """The cosine to each prototype, and how far each sample lies past the threshold of "unknown"."""
        cosines = placed @ self.means.T
        return cosines, self.threshold - cosines.max(1)

    def borrow(self, z: Array, voters: Array) -> Array:
        """`voters` are the positions of each row's nearest anchors."""
        cosines = np.einsum("nd,nkd->nk", z, self.anchors[voters])
        weights = self.reach * np.clip(cosines / self.closeness, 0, 1) ** 2 / voters.shape[1]
        return unit(np.einsum("nk,nkd->nd", weights, self.consensus[voters]) + (1 - weights.sum(1))[:, None] * z)
