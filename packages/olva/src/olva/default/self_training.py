"""Self-training: the model learns from its pseudo-labels of the target, each beside a source slice of a like shape."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from da_core.training import Trainer
from torch import Tensor

from olva.model import Model
from olva.paper.losses import exact_plan, kl_divergence, squared_distances, transport_loss
from olva.preprocessing.augmentation import blended, one_hot
from olva.preprocessing.slices import Slices, balanced
from olva.recipes import SelfTraining
from olva.training import Terms, batch, minimise

# A round's share of the data is bounded, so that its time and memory are too.
SCANS, SLICES, SLICES_A_SCAN, SOURCE_SLICES = 64, 1024, 64, 512


class PseudoLabels:
    """One round's target slices, the model's masks for them, source slices, and the transport plan between the two."""

    def renew(self, model: Model, source: Slices, target: Slices) -> None:
        rows, masks, share = [], [], min(SLICES // min(len(target), SCANS), SLICES_A_SCAN)
        for scan in torch.randperm(len(target))[:SCANS].tolist():
            classes = model.predict_slices(target.stack(scan), views=True).classes
            drawn = torch.multinomial(balanced(classes.flatten(1).amax(1) > 0), share, replacement=True)
            rows.append(target.rows_of(scan)[drawn])
            masks.append(classes[drawn])
        self.rows, self.classes, self.source_rows = torch.cat(rows), torch.cat(masks), source.draw(SOURCE_SLICES)
        away = [_outlines(one_hot(part, model.classes)) for part in self.classes.split(8)]
        home = [_outlines(one_hot(source.take(part)[1], model.classes)) for part in self.source_rows.split(8)]
        self.plan = unbalanced_plan(torch.cat(away), torch.cat(home))

    def state_dict(self) -> dict[str, Tensor]:
        return vars(self)

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        vars(self).update(state)


def self_train(model: Model, source: Slices, target: Slices, settings: SelfTraining, trainer: Trainer) -> None:
    network, labels, m = model.network, PseudoLabels(), settings.batch

    def loss(index: int) -> tuple[Tensor, Terms]:
        if index % math.ceil(settings.steps / settings.rounds) == 0:
            labels.renew(model, source, target)
        picked, rows, blend = torch.randint(len(labels.rows), (m,)), source.draw(m), torch.rand(m) < settings.blend
        if settings.pairing == "transport":  # the rest stay random, or shapes that the model misses would be forgotten
            rows = torch.where(blend, labels.source_rows[torch.multinomial(labels.plan[picked], 1)[:, 0]], rows)
        away = batch(model, target.take(labels.rows[picked])[0], labels.classes[picked])
        home = blended(batch(model, *source.take(rows)), away, blend)
        x, masks = (torch.cat(pair) for pair in zip(home, away, strict=True))
        output = network.train()(x)
        fit, code = network.loss(output, masks), output.code
        total = fit + model.recipe.beta * kl_divergence(code.mean, code.log_variance)
        if settings.alpha:
            plan = exact_plan(*_outlines(masks).chunk(2))
            total = total + settings.alpha * transport_loss(plan, *code.mean.chunk(2))
        return total, {"segmentation": fit}

    minimise(trainer, "self-training", loss, network.parameters(), settings, network, labels)


def unbalanced_plan(source: Tensor, target: Tensor) -> Tensor:
    """Entropic optimal transport whose marginals may stray, so that slices which one domain lacks need no partner."""
    import ot

    cost = squared_distances(source, target).cpu().double().numpy()
    # The cap keeps exp(−cost / blur) above zero, so that an outlier still has partners to draw from.
    cost = np.minimum(cost / (cost.mean() or 1), 5)
    return torch.from_numpy(ot.sinkhorn_unbalanced(*map(ot.unif, cost.shape), cost, 0.03, 0.5, stopThr=1e-4)).float()


def _outlines(masks: Tensor) -> Tensor:
    """Each slice's structures at 16 × 16, as one row."""
    return F.avg_pool2d(masks[:, 1:], masks.shape[-1] // 16).flatten(1)
