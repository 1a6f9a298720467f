"""A correction of the input's contrast, which needs neither the source nor its statistics."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from irg_sfod.default.checks import Agreement
from irg_sfod.faster_rcnn.detector import Detector

STEP, MOST_STEPS, TRIED_ON = 1.5, 3, 32


def best_contrast(source: Detector, files: Sequence[Path]) -> Detector | None:
    """Go up or down in steps while the steady detections grow. None if the first step does not help."""
    files = files[:TRIED_ON]
    centre = torch.stack([source.read(file).float().mean((1, 2)) for file in files]).mean(0)

    def merit(detector: Detector) -> float:
        """The root keeps a common class from outvoting the others."""
        return float((Agreement.measured(detector, files).confirmed ** 0.5).sum())

    best, highest = None, merit(source)
    for factor in (STEP, 1 / STEP):
        for power in range(1, MOST_STEPS + 1):
            if (value := merit(tried := stretched(source, centre, factor**power))) <= highest:
                break
            best, highest = tried, value
        if best:
            break
    return best


def stretched(source: Detector, centre: torch.Tensor, gain: float) -> Detector:
    """A copy that sees centre + gain · (pixel − centre), through the mean and deviation in its config."""
    detector = replace(source.copy(), config=source.config.clone())
    network, model = detector.network, detector.config.MODEL
    centre = (centre.flip(0) if source.config.INPUT.FORMAT == "BGR" else centre).to(source.device).view(3, 1, 1)
    network.pixel_mean, network.pixel_std = centre + (network.pixel_mean - centre) / gain, network.pixel_std / gain
    model.PIXEL_MEAN, model.PIXEL_STD = network.pixel_mean.flatten().tolist(), network.pixel_std.flatten().tolist()
    return detector
