"""Two detectors on one target. AP50 is a mean over classes, so a class with few labelled boxes leaves it in doubt."""

from collections import Counter
from dataclasses import replace

import numpy as np
from da_core.data import Array
from da_core.labelling.comparison import Comparison, labels_wanted
from da_core.labelling.sheets import Sheet
from da_core.verdict import Verification

FEW_BOXES, SURVEY, SURE = 10, 128, 0.5


class BoxComparison(Comparison):
    def verified(self, sheet: Sheet, fair: Array) -> Verification:
        """The jackknife sees little spread in a class with few boxes, and none in one with none.

        So such a class has least margins: with k boxes, 100 / √(k + 1) points on its score, as for a share, and
        100 / (k + 1) on its change, which is what one more object could do.
        """
        found, unseen = super().verified(sheet, fair), 1 - len(sheet) / len(self.open_rows)
        counts = self._boxes(sheet) if unseen else {}
        if not (few := {name: count for name, count in counts.items() if count < FEW_BOXES}):
            return found

        def widened(value: float, low: float, high: float, margins: Array) -> tuple[float, float]:
            least = float(np.sqrt(unseen) * np.linalg.norm(margins) / len(counts))
            return min(low, value - least), min(max(high, value + least), 100)

        assert found.score
        boxes, (score, *bounds) = np.array(list(few.values())), found.score
        lowest, highest = widened(score, bounds[0], bounds[1], 100 / np.sqrt(boxes + 1))
        listed = ", ".join(f"{name} ({count})" for name, count in few.items())
        remark = f"Each class counts alike, and these have few labelled boxes, which widens the intervals: {listed}."
        found = replace(found, score=(score, max(lowest, 0), highest), remarks=[*found.remarks, remark])
        if self.rival is self.model:
            return found
        low, high = widened(found.gain, found.gain_low, found.gain_high, 100 / (boxes + 1))
        more = labels_wanted(found.gain, found.gain - low, len(sheet), len(self.open_rows))
        return replace(found, gain_low=max(low, -100), gain_high=high, more_labels=max(found.more_labels, more))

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
