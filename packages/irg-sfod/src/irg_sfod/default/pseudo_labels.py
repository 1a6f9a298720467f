"""Pseudo-labels with a threshold for each class, and with regions that are left undecided."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from irg_sfod.boxes import UNSURE
from irg_sfod.faster_rcnn.augmentation import StrongView, Targets
from irg_sfod.faster_rcnn.detector import Detector, Output
from irg_sfod.paper.algorithm import MeanTeacher
from irg_sfod.recipes import Teaching

# A proposal joins the graph if the student's zoomed view holds this share of it.
LEAST_SHARED = 0.9


class PerClassTeacher(MeanTeacher):
    """The paper's algorithm with our pseudo-labels, whose thresholds come from `sample`, and with zoomed views."""

    def __init__(self, start: Detector, settings: Teaching, sample: Sequence[Path]) -> None:
        super().__init__(start, settings)
        self.sample = sample
        self.thresholds = torch.nn.Buffer(torch.full([len(start.classes)], settings.labels.threshold).to(start.device))

    def start_epoch(self) -> None:
        """A class's scores add up to the number of its objects that the teacher expects, however rare or faint it is.

        Its threshold passes the best `share` of that number.
        """
        if (settings := self.settings.labels).rule == "per-class":
            found = list(self.teacher.detect(self.sample))
            labels, scores = np.concatenate([d.labels for d in found]), np.concatenate([d.scores for d in found])
            for label in range(len(self.thresholds)):
                ranked = np.sort(scores[labels == label])[::-1]
                passed = int(settings.share * ranked.sum())
                self.thresholds[label] = float(np.nextafter(ranked[passed - 1], 0)) if passed else settings.threshold

    def pseudo_labels(self, output: Output) -> Targets:
        """A class above its threshold, and `UNSURE` from `unsure` up to it."""
        sure = output.scores > self.thresholds[output.labels]
        kept = sure | (output.scores > self.settings.labels.unsure)
        return output.corners[kept], output.labels.where(sure, UNSURE)[kept]

    def nodes(self, output: Output, view: StrongView) -> tuple[Tensor, Tensor]:
        proposals, regions = super().nodes(output, view)
        moved, visible = view.place(proposals)
        return moved[visible >= LEAST_SHARED], regions[visible >= LEAST_SHARED]
