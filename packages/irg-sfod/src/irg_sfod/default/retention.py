"""Keeping what a detector knows of classes that it is not taught, which would drift with the layers that all share."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import kl_div

from irg_sfod.faster_rcnn.detector import Detector, Features

# Of an image. A C4 head keeps megabytes for the gradient of each.
MOST_REGIONS = 128


def retention(
    student: Detector, features: Features, teacher: Detector, pixels: Sequence[Tensor], classes: list[int]
) -> Tensor:
    """How far the student's scores and boxes of `classes` lie from the teacher's, for each object that it expects.

    `features` are of the same `pixels`. Asking for the same answer on a changed view would unlearn the colour and size
    that tell such an object from its look-alikes.
    """

    def answers(detector: Detector, regions: Tensor) -> tuple[Tensor, Tensor]:
        """The log-probabilities of those classes and of all the rest together, and those classes' boxes."""
        logits, deltas = detector.network.roi_heads.box_predictor(regions)
        rest = logits[:, sorted(set(range(logits.shape[1])).difference(classes))].logsumexp(1, keepdim=True)
        boxes = deltas.unflatten(1, (-1, 4)).expand(-1, len(detector.classes), -1)  # one box may serve all classes
        return torch.cat([logits[:, classes], rest], 1).log_softmax(1), boxes[:, classes]

    corners, regions = [], []
    for output in teacher.run(pixels):
        likeliest = answers(teacher, output.regions)[0][:, -1].argsort()[:MOST_REGIONS].sort().values
        corners.append(output.proposals[likeliest])
        regions.append(output.regions[likeliest])
    log_p, boxes = answers(student, student.regions(features, corners))
    known, placed = answers(teacher, torch.cat(regions))
    scores = known[:, :-1].exp()
    misplaced = (scores * (boxes - placed).abs().sum(2)).sum()
    return (kl_div(log_p, known, reduction="sum", log_target=True) + misplaced) / (scores.sum() + 1)
