"""Two detectors on one target. AP50 is a mean over classes, so a class with few labelled boxes leaves it in doubt."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np
from da_core.data import Array
from da_core.labelling.comparison import Comparison
from da_core.labelling.sheets import Sheet
from da_core.verdict import Verification

FEW_BOXES, SURVEY, SURE = 10, 128, 0.5


class BoxComparison(Comparison):
    def verified(self, sheet: Sheet, fair: Array) -> Verification:
        """The jackknife sees little spread in a class with few boxes, and none in one with none.

        With k boxes, the margin of such a class's change is at least 100 / (k + 1) points, which is what one more
        object could do. That of its score grows by 100 / √(k + 1), as for a share.
        """
        found, unseen = super().verified(sheet, fair), 1 - len(sheet) / len(self.open_rows)
        counts = self._boxes(sheet) if unseen else {}
        if not (few := {name: count for name, count in counts.items() if count < FEW_BOXES}):
            return found
        assert found.score
        steps, (score, low, high) = 1 / (np.array(list(few.values())) + 1), found.score
        least, extra = (100 * math.sqrt(unseen) * math.hypot(*part) / len(counts) for part in (steps, np.sqrt(steps)))
        if self.rival is self.model:
            least = 0
        listed = ", ".join(f"{name} ({count})" for name, count in few.items())
        remark = f"Each class counts alike, and these have few labelled boxes, which widens the intervals: {listed}."
        return replace(
            self.widened(found, least, sheet),
            score=(score, max(low - extra, 0), min(high + extra, 100)),
            remarks=[*found.remarks, remark],
        )

    def _boxes(self, sheet: Sheet) -> Counter[str]:
        """The labelled boxes of each class that has any, or that either detector is sure to see in other images."""
        classes = sheet.truth.classes
        counts = Counter(classes[label] for objects in sheet.truth.labels for label in objects.labels[objects.counted])
        others = self.target.take(np.random.default_rng(0).permutation(self.unlabelled(sheet))[:SURVEY])
        for detector in (self.rival, self.model):
            if len(counts) < len(classes):
                said = detector.predict(others, self.device)
                seen = {said.classes[label] for image in said.images for label in image.labels[image.scores >= SURE]}
                counts.update({name: 0 for name in classes if name in seen})
        return counts
