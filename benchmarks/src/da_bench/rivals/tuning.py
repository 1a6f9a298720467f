"""How each deep rival trains."""

import math
from itertools import pairwise
from typing import Literal

import torch
from da_core.models.encoder import Encoder
from da_core.training import Trainer
from gues.baselines import BATCH_NORMS, entropy, information
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from da_bench.rivals.losses import adversarial, centroid_labels, coral
from da_bench.rivals.networks import Images, Network
from da_bench.rivals.start import Start


class Recipe(Start):
    """`rates` are the encoder's learning rates to choose among, the published one first. A head's are tenfold.

    An epoch is one pass over the target, and `batch` counts the images of one domain. `weight` is that of SHOT's
    pseudo-labels, of DANN's reversed gradient, or of the CORAL loss.
    """

    encoder: Encoder = Encoder(name="resnet50.tv_in1k")
    method: Literal["AdaBN", "TENT", "SHOT", "DANN", "Deep CORAL"] = "AdaBN"
    rates: list[PositiveFloat] = Field(default=[1e-3, 1e-4], min_length=1)
    epochs: PositiveInt = 15
    batch: int = Field(default=64, ge=2)
    decay: float = Field(default=5e-4, ge=0)
    weight: float = Field(default=1, ge=0)


class Tuning(nn.Module):
    """SGD with momentum 0.9 on mirrored images. SHOT's and DANN's rates fall with the progress p as (1 + 10p)^−0.75."""

    def __init__(self, network: Network, recipe: Recipe, home: Images, labels: Tensor, away: Images) -> None:
        super().__init__()
        self.network, self.recipe, self.home, self.labels, self.away = network, recipe, home, labels, away
        widths = pairwise((network.head.in_features, 1024, 1024))
        hidden = [layer for pair in widths for layer in (nn.Linear(*pair), nn.ReLU())]
        self.discriminator = nn.Sequential(*hidden, nn.Linear(1024, 1)) if recipe.method == "DANN" else nn.Identity()
        self.pseudo_labels = nn.Buffer(torch.zeros(len(away), dtype=torch.long))
        self.to(network.head.weight.device)
        network.head.requires_grad_(recipe.method in ("DANN", "Deep CORAL"))
        for layer in network.encoder.modules() if recipe.method == "TENT" else ():
            for weight in layer.parameters(recurse=False):
                weight.requires_grad_(isinstance(layer, (*BATCH_NORMS, nn.LayerNorm, nn.GroupNorm)))

    def loss(self, rows: Tensor, done: float) -> Tensor:
        network, recipe = self.network.train(), self.recipe
        if recipe.method == "TENT":
            return entropy(network.head(network(self.away[rows])))
        if recipe.method == "SHOT":
            logits = network.head(network(_mirrored(self.away[rows])))
            return information(logits) + recipe.weight * F.cross_entropy(logits, self.pseudo_labels[rows])
        known = torch.randint(len(self.home), (len(rows),))
        home, away = network(_mirrored(torch.cat([self.home[known], self.away[rows]]))).chunk(2)
        fit = F.cross_entropy(logits := network.head(home), self.labels[known].to(home.device))
        if recipe.method == "DANN":
            return fit + adversarial(self.discriminator, home, away, recipe.weight * math.tanh(5 * done))
        return fit + recipe.weight * coral(logits, network.head(away))

    def fit(self, rate: float, trainer: Trainer) -> None:
        recipe, heads = self.recipe, [*self.network.head.parameters(), *self.discriminator.parameters()]
        order = [rows for _ in range(recipe.epochs) for rows in self.away.batches(recipe.batch)]
        groups = [{"params": list(self.network.encoder.parameters())}, {"params": heads}]
        optimiser = torch.optim.SGD(groups, rate, 0.9, weight_decay=recipe.decay, nesterov=recipe.method == "SHOT")

        def step(index: int) -> dict[str, Tensor]:
            if recipe.method == "SHOT" and index % (len(order) // recipe.epochs) == 0:
                self.pseudo_labels.copy_(centroid_labels(*self.network.answers(self.away)))
            fall = (1 + 10 * index / len(order)) ** -0.75 if recipe.method in ("SHOT", "DANN") else 1
            for group, factor in zip(optimiser.param_groups, (1, 10), strict=True):
                group["lr"] = factor * rate * fall
            optimiser.zero_grad()
            (loss := self.loss(order[index], index / len(order))).backward()
            optimiser.step()
            return {"loss": loss}

        trainer.run(recipe.method, step, len(order), [self, optimiser])


def _mirrored(pixels: Tensor) -> Tensor:
    return pixels.where(torch.rand(len(pixels), 1, 1, 1) < 0.5, pixels.flip(2))
