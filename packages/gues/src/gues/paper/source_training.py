"""The paper's source model: the whole network, trained with label smoothing on random crops and mirror images."""

import math
from pathlib import Path

import numpy as np
import torch
from da_core import Options
from da_core.data import Array, Labelled
from da_core.data.images import require_readable, square_image
from da_core.models.backbones import crops
from da_core.models.devices import autocast
from da_core.models.encoder import Encoder
from da_core.training import Trainer
from da_core.training.loading import Loader, on_device
from PIL import Image
from torch import Tensor, nn

from gues.io.networks import Classifier
from gues.recipes import Finetuning


def finetuned(
    data: Labelled[list[Path], Array], encoder: Encoder, settings: Finetuning, options: Options
) -> dict[str, Array]:
    require_readable(files := data.inputs.items)
    trainer = Trainer.start(options, encoder, settings, files, data.labels)
    network = Classifier(encoder.backbone(), len(data.classes), bias=False).to(trainer.device)
    groups = [
        {"params": [v for name, v in network.named_parameters() if name.endswith("bias") == bias], "factor": 1 + bias}
        for bias in (False, True)
    ]
    optimiser = torch.optim.SGD(groups, momentum=0.9, weight_decay=1e-4)
    an_epoch = math.ceil(len(files) / settings.batch)
    steps, side = settings.epochs * an_epoch, encoder.size * 8 // 7

    def rows_of(index: int) -> list[int]:
        return np.random.default_rng([options.seed, index]).permutation(len(files))[: settings.batch].tolist()

    images = Loader(lambda row: Image.fromarray(square_image(files[row], side, encoder.fit)), rows_of, steps)

    def step(index: int) -> dict[str, Tensor]:
        epochs = (index + 1) / an_epoch
        share = min(
            epochs / max(settings.warm_up, 1e-9), (1 + math.cos(math.pi * index / an_epoch / settings.epochs)) / 2
        )
        for group in optimiser.param_groups:
            group["lr"] = settings.learning_rate * share * group["factor"]
        pixels = on_device(crops(images[index], encoder.size, augment=True), trainer.device)
        with autocast(trainer.device):
            scores = network(pixels)
        labels = on_device(data.labels[rows_of(index)], trainer.device)
        loss = nn.functional.cross_entropy(scores.float(), labels, label_smoothing=0.1)
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimiser.step()
        return {"loss": loss}

    trainer.run("source", step, steps, [network, optimiser])
    return {name: value.numpy(force=True) for name, value in network.state_dict().items()}
