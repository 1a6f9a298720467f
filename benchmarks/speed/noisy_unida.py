"""noisy-unida's iteration against the paper's, on embeddings and when fine-tuning."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from da_core.models.devices import full_precision
from da_core.models.encoder import Encoder
from noisy_unida.default.pca import projection
from noisy_unida.paper.algorithm import Updates, boundary
from noisy_unida.paper.networks import PixelFeatures, RowFeatures, TwoHeads
from noisy_unida.recipes import Divergence
from torch import Tensor, nn

from speed.cases import Case, Contest, each_close
from speed.encoders import untrained
from speed.fomo_shift import CLASSES, domains
from speed.plain import noisy_unida as plain

NOISE_RATE = 0.2
Batch = tuple[Tensor, Tensor, Tensor]


def embeddings(folder: Path, small: bool) -> Contest:
    steps, width = (5, 24) if small else (100, 384)
    source, target, labels, _ = domains(36 * steps, width)
    torch.manual_seed(0)
    centre, basis = map(torch.from_numpy, projection(source, target))
    features = RowFeatures(centre, basis, None)
    batches = zip(*(torch.from_numpy(array).split(36) for array in (source, labels, target)), strict=True)
    network = TwoHeads(features, CLASSES)
    return _contest(network, features, list(batches), Divergence(warm_up=0))


def finetuning(folder: Path, small: bool) -> Contest:
    """An untrained ResNet. The threshold is high, so that some of its samples look common and every step is taken."""
    from da_core.models.backbones import normalised

    name, size, batch = ("test_resnet", 32, 6) if small else ("resnet18", 112, 18)
    features = PixelFeatures(Encoder(name=untrained(name, folder), size=size), pretrained=True)
    x, t = torch.randint(256, (2, batch, size, size, 3), dtype=torch.uint8)

    class Stock(nn.Sequential):
        def forward(self, pixels: Tensor) -> Tensor:
            return self[0](normalised(self[0], pixels).contiguous())

    stock = Stock(copy.deepcopy(features.backbone).to(memory_format=torch.contiguous_format))
    network, bare = TwoHeads(features, CLASSES), copy.deepcopy(features).train()

    @full_precision()
    def passes() -> None:
        """The paper's eight forward passes, six of them with a backward pass."""
        with torch.no_grad():
            bare(x), bare(t)
        for _ in range(2 + plain.REPEATS):
            torch.autograd.grad(bare(t).sum(), list(bare.parameters()))

    batches = [(x, torch.arange(batch) % CLASSES, t)]
    return replace(_contest(network, stock, batches, Divergence(warm_up=0, threshold=8)), limit=passes)


def _contest(start: TwoHeads, stock: nn.Module, batches: Sequence[Batch], settings: Divergence) -> Contest:
    """`stock` is the peer's G. The answer is how its weights have changed, and how its running statistics have."""

    def change(after: nn.Module, before: nn.Module) -> list[Tensor]:
        def flat(network: nn.Module, part: str) -> Tensor:
            return torch.cat([value.detach().flatten() for value in getattr(network, part)()])

        return [flat(after, part) - flat(before, part) for part in ("parameters", "buffers")]

    @full_precision()  # or the answers could not be compared
    def ours() -> list[Tensor]:
        updates = Updates(network := copy.deepcopy(start).train(), settings, NOISE_RATE)
        for index, batch in enumerate(batches, 1):
            updates.iterate(index, *batch)
        return change(network.features, start.features)

    def theirs() -> list[Tensor]:
        rates = 0.01 * (1 + 10 * np.arange(1, len(batches) + 1) / settings.steps) ** -0.75
        schedule = ((float(rate), *batch) for rate, batch in zip(rates, batches, strict=True))
        g = copy.deepcopy(stock).train()
        plain.train(g, start.heads.weight, schedule, NOISE_RATE, *boundary(settings, CLASSES))
        return change(g, stock)

    return Contest(ours, {"plain transcription": theirs}, each_close(0.01))


CASES = [
    Case("noisy-unida/embeddings", "100 iterations on embeddings, 36 × 384 a domain", embeddings, ratio=2),
    Case(
        "noisy-unida/finetuning", "an iteration of fine-tuning ResNet-18, 18 images of 112 px a domain", finetuning, 2
    ),
]
