"""Two segmenters on one target. Much of a gain lies in a few scans, which five labelled ones can miss."""

import math

import numpy as np
from da_core.data import Array
from da_core.labelling.comparison import Comparison
from da_core.labelling.sheets import Sheet
from da_core.verdict import Verification

from olva.io.structures import covered
from olva.model import Masks

SURVEY = 20


class MaskComparison(Comparison):
    def verified(self, sheet: Sheet, fair: Array) -> Verification:
        """Where two masks differ by d points of Dice, the gain can lie anywhere within about ±d.

        So the margin is at least that of a spread of d / √3 in each scan, which other scans tell without labels.
        """
        found, others = super().verified(sheet, fair), self.unlabelled(sheet)
        if not len(others) or self.rival is self.model:
            return found
        scans = self.target.take(np.random.default_rng(0).permutation(others)[:SURVEY])
        gaps = disagreements(self.model.predict(scans, self.device), self.rival.predict(scans, self.device))
        least = 1.96 * math.sqrt(len(others) / len(self.open_rows) * np.mean(np.square(gaps)) / 3 / len(sheet))
        return self.widened(found, least, sheet)


def disagreements(first: Masks, second: Masks) -> list[float]:
    """For each scan, 100 less the two masks' mean Dice over the structures that either has."""
    gaps = []
    for one, other in zip(first, second, strict=True):
        a, b = (np.asarray(mask.image.dataobj).squeeze() for mask in (one, other))
        pairs = ((covered(a, group), covered(b, group)) for group in first.model.structures.values())
        shares = [np.sum(x ^ y) / total for x, y in pairs if (total := x.sum() + y.sum())]
        gaps.append(100 * float(np.mean(shares or 0)))
    return gaps
