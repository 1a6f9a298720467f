"""Training a detector on labelled images."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from da_core.training import DivergedError, Trainer
from torch import Tensor

from irg_sfod.boxes import LabelledImages, Objects
from irg_sfod.descent import Descent, batches
from irg_sfod.detector import Detector
from irg_sfod.readers.records import upright_size
from irg_sfod.recipes import Training, Views
from irg_sfod.views import UNSURE, Example, StrongView, flips


def fit(detector: Detector, data: LabelledImages, training: Training, trainer: Trainer) -> None:
    files = data.inputs.items
    order = batches(len(files), training.steps, training.batch)
    descent = Descent(detector.network.parameters(), training.optimiser, training.steps)
    detector.network.train()

    def step(index: int) -> Mapping[str, Tensor]:
        examples = [_example(detector, files[i], data.labels[i], training.views) for i in order[index]]
        pixels = [example.pixels for example in examples]
        losses = descent.step(index, lambda: detector.losses(detector.features(pixels), examples))
        if descent.diverged:
            raise DivergedError(f"Training diverged by step {index}. Lower training.optimiser.rate.")
        return losses

    trainer.run("train", step, training.steps, [detector.network, descent])


def _example(detector: Detector, file: Path, objects: Objects, views: Views) -> Example:
    pixels, (width, height) = detector.read(file), upright_size(file)
    corners = objects.corners * ([pixels.shape[2] / width, pixels.shape[1] / height] * 2)
    labels = np.where(objects.counted, objects.labels, UNSURE)
    weak = Example(pixels, torch.tensor(corners, dtype=torch.float32), torch.tensor(labels))
    if flips(views):
        weak = weak.mirrored()
    return StrongView.of(weak.pixels, views).example(weak.corners, weak.labels)
