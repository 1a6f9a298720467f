"""The paper's EMA teacher and student, with the teacher's labels made once an epoch from several views."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from da_core.data import Array
from torch import Tensor

from irg_sfod.boxes import Detections
from irg_sfod.default.pseudo_labels import fused, joined, pseudo_labels
from irg_sfod.default.retention import retention
from irg_sfod.faster_rcnn.detector import Detector
from irg_sfod.faster_rcnn.sampling import Examples
from irg_sfod.paper.algorithm import MeanTeacher
from irg_sfod.recipes import Teaching

VIEWS = ((1, False), (1.25, True), (0.8, True))
"""Each is a zoom, and whether it is mirrored."""
MOST_IMAGES = 256


def agreed(detector: Detector, files: Sequence[Path], may_mirror: bool = True) -> list[Detections]:
    views = [list(detector.detect(files, zoom, mirror and may_mirror)) for zoom, mirror in VIEWS]
    return list(map(fused, zip(*views, strict=True)))


class SelfTraining(MeanTeacher):
    """Views that agree know more than any one of them, and the student learns that.

    `fallback` is another detector, and the classes whose pseudo-labels or held answers come from it.
    """

    examples: Examples
    untaught: list[int]

    def __init__(self, start: Detector, settings: Teaching, fallback: tuple[Detector, Array] | None = None) -> None:
        super().__init__(start, settings)
        self.fallback, self._fallen_back = fallback, dict[Path, Detections]()

    def start_epoch(self, files: Sequence[Path]) -> None:
        """A whole pass labels all its images. A shorter epoch takes a bounded share, so that its time is bounded."""
        files = files[: MOST_IMAGES if self.settings.steps else None]
        found = agreed(self.teacher, files, self.settings.views.flip)
        if self.fallback:
            (other, classes), new = self.fallback, [file for file in files if file not in self._fallen_back]
            self._fallen_back |= dict(zip(new, agreed(other, new, self.settings.views.flip), strict=True))
            theirs = (self._fallen_back[file] for file in files)
            found = [
                joined([a[~np.isin(a.labels, classes)], b[np.isin(b.labels, classes)]])
                for a, b in zip(found, theirs, strict=True)
            ]
        boxes = pseudo_labels(found, len(self.teacher.classes), self.settings.labels)
        self.examples = Examples(self.teacher, files, boxes, self.settings.views)
        self.untaught = sorted(set(range(len(self.teacher.classes))).difference(*(labels for _, labels in boxes)))

    @property
    def held(self) -> list[int]:
        """The classes whose answers stay as they are, since nothing here could improve them."""
        return self.untaught

    def step_losses(self, files: Sequence[Path]) -> dict[str, Tensor]:
        batch = self.examples.batch(self.examples.draw(len(files)))
        features = self.student.features(pixels := [one.view.pixels for one in batch])
        losses = self.student.losses(features, [one.targets for one in batch], self.untaught)
        other, fallen = self.fallback or (self.teacher, np.zeros(0, int))
        held = np.array(self.held, int)
        groups = (self.teacher, np.setdiff1d(held, fallen)), (other, np.intersect1d(held, fallen))
        if terms := [
            retention(self.student, features, keeper, pixels, own.tolist()) for keeper, own in groups if len(own)
        ]:
            losses["loss_retention"] = torch.stack(terms).sum()
        if self.heads:
            losses |= self.graph_losses(self.heads, features, self.teacher.run([one.view.plain for one in batch]))
        return losses
