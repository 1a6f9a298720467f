"""Mean teacher with the instance relation graph.

An EMA teacher gives pseudo-labels on a weak view of each image, and the student learns them on a strong view.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import torch
from da_core.training import Trainer
from torch import Tensor, nn

from irg_sfod.faster_rcnn.augmentation import StrongView, Targets, flips
from irg_sfod.faster_rcnn.detector import BatchNorm, Detector, Features, Output
from irg_sfod.faster_rcnn.optimiser import GuardedOptimiser, batches
from irg_sfod.paper.losses import graph_contrast, graph_distillation, positive_pairs
from irg_sfod.paper.networks import GraphHeads
from irg_sfod.recipes import Teaching


class MeanTeacher(nn.Module):
    """A student and a teacher that both start as `start`, with all else that a checkpoint must hold."""

    def __init__(self, start: Detector, settings: Teaching) -> None:
        super().__init__()
        self.settings, self.student, self.teacher = settings, start.copy(), start.copy()
        self.networks = nn.ModuleList([self.student.network, self.teacher.network.requires_grad_(False)])
        wanted = settings.graph.distillation or settings.graph.contrast
        self.heads = GraphHeads(start.classifier.in_features).to(start.device) if wanted else None
        for layer in self.student.network.modules():
            layer.training = not isinstance(layer, BatchNorm)  # normalisation stays frozen

    def start_epoch(self, files: Sequence[Path]) -> None:
        """The paper's teacher labels each image as it comes, so there is nothing to prepare."""

    def step_losses(self, files: Sequence[Path]) -> dict[str, Tensor]:
        weak = [pixels.flip(2) if flips(self.settings.views) else pixels for pixels in map(self.teacher.read, files)]
        return self.losses(weak, [StrongView.of(pixels, self.settings.views) for pixels in weak])

    def pseudo_labels(self, output: Output) -> Targets:
        sure = output.scores > self.settings.labels.threshold
        return output.corners[sure], output.labels[sure]

    def losses(self, weak: Sequence[Tensor], strong: Sequence[StrongView]) -> dict[str, Tensor]:
        """L_det, and L_GD and L_GC where they have a weight. Each network's backbone runs once."""
        pairs = list(zip(self.teacher.run(weak), strong, strict=True))
        features = self.student.features([view.pixels for view in strong])
        losses = self.student.losses(features, [view.targets(*self.pseudo_labels(output)) for output, view in pairs])
        if self.heads:
            losses |= self.graph_losses(self.heads, features, [output for output, _ in pairs])
        return losses

    def graph_losses(self, heads: GraphHeads, features: Features, outputs: Sequence[Output]) -> dict[str, Tensor]:
        """One graph an image, over the teacher's best proposals; the mean over the images that have any."""
        most = (weights := self.settings.graph).proposals
        corners, taught = zip(*((output.proposals[:most], output.regions[:most]) for output in outputs), strict=True)
        learnt = self.student.regions(features, corners).split(list(map(len, corners)))
        if not (terms := [self._one_graph(heads, *pair) for pair in zip(learnt, taught, strict=True) if len(pair[0])]):
            return {}
        distillation, contrast = torch.stack(terms).mean(0)
        return {"loss_distillation": weights.distillation * distillation, "loss_contrast": weights.contrast * contrast}

    def _one_graph(self, heads: GraphHeads, student: Tensor, teacher: Tensor) -> Tensor:
        graph, relations = heads.graph, heads.graph.relations(student)
        distillation = graph_distillation(
            self.student.classifier(student),
            self.teacher.classifier(teacher),
            self.student.classifier(graph(student, relations)),
            self.teacher.classifier(graph(teacher, graph.relations(teacher))),
        )
        contrast = graph_contrast(heads.anchor(student), heads.other(student), positive_pairs(relations))
        return torch.stack([distillation, contrast])

    @torch.no_grad()
    def _update_ema(self) -> None:
        """θᵀ ← keep · θᵀ + (1 − keep) · θˢ."""
        for teacher, student in zip(self.teacher.network.parameters(), self.student.network.parameters(), strict=True):
            teacher.lerp_(student, 1 - self.settings.keep)

    def fit(self, files: Sequence[Path], trainer: Trainer, stage: str = "teach") -> float:
        """Adapt `self.teacher`, and give the share of the steps that were skipped."""
        settings = self.settings
        epoch = settings.steps or -(-len(files) // settings.batch)
        order = batches(len(files), settings.epochs * epoch, settings.batch)
        optimiser = GuardedOptimiser(self, settings.optimiser, len(order))

        @cache
        def start(first: int) -> None:
            """Once an epoch, and when a run resumes within one."""
            self.start_epoch(list(dict.fromkeys(files[row] for rows in order[first : first + epoch] for row in rows)))

        def step(index: int) -> Mapping[str, Tensor]:
            start(index - index % epoch)
            losses = optimiser.step(index, lambda: self.step_losses([files[row] for row in order[index]]))
            # Only once an epoch: a teacher that follows every step learns its own mistakes.
            if (index + 1) % epoch == 0:
                self._update_ema()
            return losses

        trainer.run(stage, step, len(order), [self, optimiser.inner])
        return optimiser.skipped
