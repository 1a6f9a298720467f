"""Training a detector on labelled images."""

from collections.abc import Mapping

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
from irg_sfod.faster_rcnn.optimiser import GuardedOptimiser, batches
from irg_sfod.io.models import SavedDetector
from irg_sfod.recipes import MOST_SKIPPED, Training


def train(data: LabelledImages, training: Training, options: Options, identity: str) -> SavedDetector:
    trainer = Trainer.start(options, identity)
    detector = new_detector(data, training, trainer.device)
    order = batches(len(data), training.steps, training.batch)
    optimiser = GuardedOptimiser(detector.network.train(), training.optimiser, training.steps)

    def example(position: int) -> tuple[Tensor, Targets]:
        file, objects = data.inputs.items[position], data.labels[position]
        pixels, (width, height) = detector.read(file), upright_size(file)
        corners = torch.tensor(objects.corners * ([pixels.shape[2] / width, pixels.shape[1] / height] * 2)).float()
        if flips(training.views):
            pixels, corners = mirrored(pixels, corners)
        view = StrongView.of(pixels, training.views)
        return view.pixels, view.targets(corners, torch.tensor(np.where(objects.counted, objects.labels, UNSURE)))

    def step(index: int) -> Mapping[str, Tensor]:
        pixels, targets = zip(*map(example, order[index]), strict=True)
        losses = optimiser.step(index, lambda: detector.losses(detector.features(pixels), targets))
        if optimiser.skipped > MOST_SKIPPED:
            raise DivergedError(f"Training diverged by step {index}. Lower training.optimiser.rate.")
        return losses

    trainer.run("train", step, training.steps, [detector.network, optimiser.inner])
    return saved(detector)
