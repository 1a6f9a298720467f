"""The default adaptation: the model learns from its own target masks, each beside a source slice of a like shape."""

import math
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from da_core.training import Trainer
from torch import Tensor

from olva.algorithm import prepared
from olva.augment import blended, one_hot
from olva.inference import answer
from olva.losses import kl_divergence, transport_loss
from olva.model import Model
from olva.optimisers import Descent
from olva.recipes import SelfTraining
from olva.slices import Slices, balanced
from olva.transport import exact_plan, unbalanced_plan

# A round's share of the data is bounded, so that its time and memory are too.
SCANS, SLICES, SLICES_A_SCAN, SOURCE_SLICES = 64, 1024, 64, 512


@dataclass
class Lesson:
    """One round's target slices, the model's masks for them, source slices, and the plan between the two."""

    rows: Tensor = field(init=False)
    classes: Tensor = field(init=False)
    source_rows: Tensor = field(init=False)
    plan: Tensor = field(init=False)

    def renew(self, model: Model, source: Slices, target: Slices) -> None:
        rows, masks, share = [], [], min(SLICES // min(len(target), SCANS), SLICES_A_SCAN)
        for scan in torch.randperm(len(target))[:SCANS].tolist():
            classes = answer(model, target.stack(scan), averaged=True).classes.byte()
            drawn = torch.multinomial(balanced(classes.flatten(1).amax(1) > 0), share, replacement=True)
            rows.append(target.rows_of(scan)[drawn])
            masks.append(classes[drawn])
        self.rows, self.classes, self.source_rows = torch.cat(rows), torch.cat(masks), source.draw(SOURCE_SLICES)
        away = [_outlines(one_hot(part, model.classes)) for part in self.classes.split(8)]
        home = [_outlines(one_hot(source.take(part)[1], model.classes)) for part in self.source_rows.split(8)]
        self.plan = unbalanced_plan(torch.cat(away), torch.cat(home))

    def partners(self, picked: Tensor) -> Tensor:
        return self.source_rows[torch.multinomial(self.plan[picked], 1)[:, 0]]

    def state_dict(self) -> dict[str, Tensor]:
        return vars(self)

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        vars(self).update(state)


def self_train(model: Model, source: Slices, target: Slices, settings: SelfTraining, trainer: Trainer) -> None:
    network, lesson, m = model.network, Lesson(), settings.batch
    descent = Descent(network.parameters(), settings)

    def step(index: int) -> dict[str, Tensor]:
        if index % math.ceil(settings.steps / settings.rounds) == 0:
            lesson.renew(model, source, target)
        picked, rows, blend = torch.randint(len(lesson.rows), (m,)), source.draw(m), torch.rand(m) < settings.blend
        if settings.pairing == "transport":  # the rest stay random, or shapes that the model misses would be forgotten
            rows = torch.where(blend, lesson.partners(picked), rows)
        away = prepared(model, target.take(lesson.rows[picked])[0], lesson.classes[picked])
        home = blended(prepared(model, *source.take(rows)), away, blend)
        x, masks = (torch.cat(pair) for pair in zip(home, away, strict=True))
        output = network.train()(x)
        fit, code = network.loss(output, masks), output.code
        loss = fit + model.recipe.beta * kl_divergence(code.mean, code.log_variance)
        if settings.alpha:
            plan = exact_plan(*_outlines(masks).chunk(2))
            loss = loss + settings.alpha * transport_loss(plan, *code.mean.chunk(2))
        descent.step(loss, index)
        return {"segmentation": fit}

    trainer.run("self-training", step, settings.steps, [network, lesson, *descent.optimisers])


def _outlines(masks: Tensor) -> Tensor:
    """Each slice's structures at 16 × 16, as one row."""
    return F.avg_pool2d(masks[:, 1:], masks.shape[-1] // 16).flatten(1)
