"""The attention head for slides."""

from collections.abc import Mapping

import numpy as np
import torch
from da_core import Options
from da_core.data import Array
from da_core.data.chunks import sample_rows, spread
from da_core.models.array_api import call_torch, softmax
from da_core.storage.model_folder import prefixed, under
from da_core.training import Trainer
from torch.nn.functional import cross_entropy

from fomo_shift.io.slides import Slides
from fomo_shift.paper.networks import AttentionMil
from fomo_shift.recipes import HeadSettings


class Attention:
    """One slide's tiles to one row of class probabilities."""

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self.arrays, self.network = arrays, AttentionMil(len(arrays["centre"]), len(arrays["network.classify.bias"]))
        self.network.load_state_dict({name: torch.from_numpy(v) for name, v in under("network", arrays).items()})

    def __call__(self, tiles: Array) -> Array:
        scaled = (tiles - self.arrays["centre"]) / self.arrays["scale"]
        return softmax(call_torch(self.network, scaled, self.arrays["centre"].shape)[None, :])


def fit_attention(slides: Slides, labels: Array, classes: int, settings: HeadSettings, options: Options) -> Attention:
    """One slide a step, read from its file."""
    trainer, random = Trainer.start(options, settings, slides.files, labels), np.random.default_rng(options.seed)
    centre, scale = spread(np.vstack([sample_rows(tiles, 32, random) for tiles in slides]))
    order = np.concatenate([random.permutation(len(slides)) for _ in range(settings.epochs)]).tolist()
    network = AttentionMil(slides.width, classes).to(trainer.device)
    optimiser = torch.optim.AdamW(network.parameters(), 1e-3, weight_decay=0.01, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, len(order))

    def step(index: int) -> dict[str, torch.Tensor]:
        tiles = torch.from_numpy((slides.tiles(order[index]) - centre) / scale).to(trainer.device)
        loss = cross_entropy(network(tiles), torch.tensor(labels[order[index]], device=trainer.device))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        return {"loss": loss}

    trainer.run("head", step, len(order), [network, optimiser, schedule])
    return Attention({"centre": centre, "scale": np.array(scale, "f4")} | prefixed("network", network.state_dict()))
