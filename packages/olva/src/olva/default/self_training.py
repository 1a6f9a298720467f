"""Self-training: the model learns from its pseudo-labels of the target, and from the source in the target's look."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from da_core.training import Trainer
from da_core.training.loading import on_device
from torch import Tensor

from olva.default.pseudo_labels import PseudoLabels
from olva.default.sizes import Limits, hold_sizes
from olva.default.translation import palette, translated
from olva.model import Model
from olva.paper.losses import exact_plan, kl_divergence, squared_distances, transport_loss
from olva.preprocessing.augmentation import augmented, blended, one_hot
from olva.preprocessing.slices import Slices
from olva.recipes import SelfTraining
from olva.training import Terms, minimise

PARTNERS = 64


def self_train(
    model: Model, source: Slices, labels: PseudoLabels, limits: Limits, settings: SelfTraining, trainer: Trainer
) -> None:
    network, m = model.network, settings.batch
    palettes = [palette(source.stack(scan).image, source.classes(scan), model.classes) for scan in range(len(source))]

    def loss(index: int) -> tuple[Tensor, Terms]:
        if index % math.ceil(settings.steps / settings.rounds) == 0:
            if index:
                hold_sizes(model, labels.target, limits)
            labels.renew(model, settings.doubt)
        picked, rows, blend = torch.randint(len(labels.rows), (m,)), source.draw(m), torch.rand(m) < settings.blend
        if settings.pairing == "transport":  # the rest stay random, or shapes that the model misses would be forgotten
            rows = torch.where(blend, _partners(source, labels.classes[picked], model.classes), rows)
        (home, around), translate = source.around(rows), torch.rand(m) < settings.translate
        for at in translate.nonzero()[:, 0].tolist():
            wanted = labels.palettes[torch.randint(len(labels.palettes), ())]
            home[at] = translated(home[at], around[at], palettes[source.scan_of(int(rows[at]))], wanted)
        x = on_device(torch.cat([home, labels.target.take(labels.rows[picked])[0]]), model.device)
        classes = on_device(torch.cat([around[:, 1], labels.classes[picked]]), model.device)
        # What has the target's look keeps it. Repainting by a pseudo-label would also draw its errors into the slice.
        restyled = torch.cat([~translate, torch.zeros(m, dtype=torch.bool)])
        x, masks = augmented(x, classes, model.classes, model.recipe.augmentation, on_device(restyled, model.device))
        x[:m], masks[:m] = blended((x[:m], masks[:m]), (x[m:], masks[m:]), on_device(blend, model.device))
        output = network.learning_pass(x)
        fit, code = network.loss(output, masks), output.code
        total = fit + model.recipe.beta * kl_divergence(code.mean, code.log_variance)
        if settings.alpha:
            plan = exact_plan(*_outlines(masks).chunk(2))
            total = total + settings.alpha * transport_loss(plan, *code.mean.chunk(2))
        return total, {"segmentation": fit}

    stage = "learning" if labels.drawn else "self-training"
    minimise(trainer, stage, loss, network.parameters(), settings, network, labels)
    hold_sizes(model, labels.target, limits)


def _partners(source: Slices, classes: Tensor, count: int) -> Tensor:
    """For each target slice, a source slice of a like shape."""
    rows = source.draw(PARTNERS)
    home = [_outlines(one_hot(source.take(part)[1], count)) for part in rows.split(8)]
    plan = unbalanced_plan(_outlines(one_hot(classes, count)), torch.cat(home))
    return rows[torch.multinomial(plan, 1)[:, 0]]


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
