"""Training a detector on labelled images."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from da_core import Options
from da_core.data.images import upright_size
from da_core.training import DivergedError, Trainer
from torch import Tensor

from irg_sfod.boxes import UNSURE, LabelledImages
from irg_sfod.faster_rcnn.architectures import new_detector
from irg_sfod.faster_rcnn.augmentation import StrongView, Targets, flips, mirrored
from irg_sfod.faster_rcnn.conversion import saved
from irg_sfod.faster_rcnn.detector import Detector
from irg_sfod.faster_rcnn.optimiser import GuardedOptimiser, batches
from irg_sfod.io.models import SavedDetector
from irg_sfod.recipes import MOST_SKIPPED, Training, Views


def train(data: LabelledImages, training: Training, options: Options, identity: str) -> SavedDetector:
    trainer = Trainer.start(options, identity)
    detector = new_detector(data, training, trainer.device)
    order = batches(len(data), training.steps, training.batch)
    optimiser = GuardedOptimiser(detector.network.train(), training.optimiser, training.steps)

    def step(index: int) -> Mapping[str, Tensor]:
        losses = optimiser.step(index, lambda: supervised_losses(detector, data, order[index], training.views))
        if optimiser.skipped > MOST_SKIPPED:
            raise DivergedError(f"Training diverged by step {index}. Lower training.optimiser.rate.")
        return losses

    trainer.run("train", step, training.steps, [detector.network, optimiser.inner])
    return saved(detector)


def supervised_losses(detector: Detector, data: LabelledImages, rows: Sequence[int], views: Views) -> dict[str, Tensor]:
    """The detection losses on a strong view of each image at `rows`. Labels are positions in the detector's classes."""

    def example(row: int) -> tuple[Tensor, Targets]:
        file, objects = data.inputs.items[row], data.labels[row]
        pixels, (width, height) = detector.read(file), upright_size(file)
        corners = torch.tensor(objects.corners * ([pixels.shape[2] / width, pixels.shape[1] / height] * 2)).float()
        if flips(views):
            pixels, corners = mirrored(pixels, corners)
        view = StrongView.of(pixels, views)
        return view.pixels, view.targets(corners, torch.tensor(np.where(objects.counted, objects.labels, UNSURE)))

    pixels, targets = zip(*map(example, rows), strict=True)
    return detector.losses(detector.features(pixels), targets)
