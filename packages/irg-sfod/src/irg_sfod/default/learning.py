"""Learning from a few labelled images of the target, together with pseudo-labels on the others."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from da_core import Candidate, Options
from da_core.report import Curves
from da_core.training import Trainer
from torch import Tensor

from irg_sfod.boxes import Detections, LabelledImages, Objects
from irg_sfod.default import checks
from irg_sfod.default.self_training import SelfTraining
from irg_sfod.faster_rcnn.conversion import built, saved
from irg_sfod.faster_rcnn.detector import Detector
from irg_sfod.faster_rcnn.sampling import Examples, detection_losses
from irg_sfod.io.models import SavedDetector
from irg_sfod.metrics import box_scores
from irg_sfod.recipes import Recipe, Teaching


class LabelledTeacher(SelfTraining):
    """Each step adds a batch of labelled images. Without `others` that have no labels, it is plain fine-tuning."""

    def __init__(self, start: Detector, settings: Teaching, data: LabelledImages, others: bool) -> None:
        super().__init__(start, settings)
        self.labelled, self.others = Examples.of(start, data, settings.views), others

    def start_epoch(self, files: Sequence[Path]) -> None:
        if self.others:
            super().start_epoch(files)

    @property
    def held(self) -> list[int]:
        return sorted(set(self.untaught).difference(*(labels for _, labels in self.labelled.boxes)))

    def step_losses(self, files: Sequence[Path]) -> dict[str, Tensor]:
        labelled = detection_losses(self.student, self.labelled.batch(self.labelled.draw(self.settings.batch)))
        others = super().step_losses(files) if self.others else {}
        return others | {f"labelled_{name}": loss for name, loss in labelled.items()}


def learn(
    model: SavedDetector, data: LabelledImages, others: Sequence[Path], recipe: Recipe, options: Options, identity: str
) -> tuple[Candidate[SavedDetector], Curves]:
    """`data` has the detector's own classes."""
    start, trainer = built(model, options.device).fast(), Trainer.start(options, identity)
    before = list(start.detect(data.inputs.items))
    teaching = LabelledTeacher(
        start, recipe.learning, sparing(data, before, recipe.learning.labels.unsure), bool(others)
    )
    skipped = teaching.fit(others or data.inputs.items, trainer, "learn")
    after = list(teaching.teacher.detect(data.inputs.items))
    earlier, later = (box_scores(found, model.classes, data).headline for found in (before, after))
    rest = f", and from pseudo-labels on the other {len(others)}" if others else ""
    change = f"The detector has learnt from {len(data)} labelled images{rest}. New labels must verify it."
    signs = [checks.few_skipped(skipped), checks.fits_labels(later - earlier)]
    return Candidate("learning from labels", saved(teaching.teacher), change, signs), trainer.curves


def sparing(data: LabelledImages, found: Sequence[Detections], least_score: float) -> LabelledImages:
    """Nobody may have looked for a class that has no box at all, so its detections are not taught as background."""
    drawn = np.concatenate([objects.labels for objects in data.labels])

    def with_spared(objects: Objects, image: Detections) -> Objects:
        spared = image[~np.isin(image.labels, drawn) & (image.scores > least_score)]
        more = spared.corners, spared.labels, np.full(len(spared), True), np.full(len(spared), False)
        return Objects(*map(np.concatenate, zip(vars(objects).values(), more, strict=True)))

    return replace(data, labels=list(map(with_spared, data.labels, found)))
