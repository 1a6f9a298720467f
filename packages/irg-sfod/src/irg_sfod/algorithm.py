"""Mean teacher with the instance relation graph. The teacher labels a weak view; the student learns a strong one."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from da_core.training import Trainer
from torch import Tensor, nn

from irg_sfod.descent import Descent, batches
from irg_sfod.detector import BatchNorm, Detector, Features, Sight
from irg_sfod.losses import graph_contrast, graph_distillation, positive_pairs
from irg_sfod.networks import GraphHeads
from irg_sfod.pseudo_labels import class_thresholds, pseudo_labels
from irg_sfod.recipes import Teaching
from irg_sfod.views import StrongView, flips

# A proposal joins the graph if the student sees this share of it.
LEAST_SHARED = 0.9


class MeanTeacher(nn.Module):
    """A student and a teacher that both start as `start`, with all else that a checkpoint must hold."""

    thresholds: Tensor

    def __init__(self, start: Detector, settings: Teaching) -> None:
        super().__init__()
        self.settings, self.student, self.teacher = settings, start.copy(), start.copy()
        self.networks = nn.ModuleList([self.student.network, self.teacher.network.requires_grad_(False)])
        wanted = settings.graph.distillation or settings.graph.contrast
        self.heads = GraphHeads(start.classifier.in_features) if wanted else None
        self.register_buffer("thresholds", torch.full([len(start.classes)], settings.labels.threshold))
        self.to(start.device)
        self.student.network.train()
        for layer in self.student.network.modules():
            if isinstance(layer, BatchNorm):  # batches are small, and strong views are not what it will meet
                layer.eval()

    def losses(self, weak: Sequence[Tensor], strong: Sequence[StrongView]) -> dict[str, Tensor]:
        """L_det, and L_GD and L_GC where they have a weight. Each network's backbone runs once."""
        sights, unsure = self.teacher.look(weak), self.settings.labels.unsure
        examples = [
            view.example(*pseudo_labels(sight.corners, sight.labels, sight.scores, self.thresholds, unsure))
            for sight, view in zip(sights, strong, strict=True)
        ]
        features = self.student.features([view.pixels for view in strong])
        losses = self.student.losses(features, examples)
        return losses | (self._graph_losses(self.heads, features, sights, strong) if self.heads else {})

    def _graph_losses(
        self, heads: GraphHeads, features: Features, sights: Sequence[Sight], strong: Sequence[StrongView]
    ) -> dict[str, Tensor]:
        """One graph an image, over the teacher's proposals; the mean over the images that have any."""
        settings, corners, taught = self.settings.graph, [], []
        for sight, view in zip(sights, strong, strict=True):
            moved, visible = view.place(sight.proposals[: settings.proposals])
            corners.append(moved[visible >= LEAST_SHARED])
            taught.append(sight.regions[: settings.proposals][visible >= LEAST_SHARED])
        learnt = self.student.regions(features, corners).split(list(map(len, corners)))
        terms = [self._one_graph(heads, *pair) for pair in zip(learnt, taught, strict=True) if len(pair[0])]
        if not terms:
            return {}
        distillation, contrast = torch.stack(terms).mean(0)
        return {
            "loss_distillation": settings.distillation * distillation,
            "loss_contrast": settings.contrast * contrast,
        }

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
    def _update_teacher(self) -> None:
        """θᵀ ← keep · θᵀ + (1 − keep) · θˢ."""
        for teacher, student in zip(self.teacher.network.parameters(), self.student.network.parameters(), strict=True):
            teacher.lerp_(student, 1 - self.settings.keep)

    def fit(self, files: Sequence[Path], surveyed: Sequence[Path], trainer: Trainer) -> Descent:
        """Teach on `files`, with thresholds from `surveyed`. The result is `self.teacher`."""
        settings = self.settings
        epoch = settings.steps or -(-len(files) // settings.batch)
        order = batches(len(files), settings.epochs * epoch, settings.batch)
        descent = Descent(self.parameters(), settings.optimiser, len(order))

        def step(index: int) -> Mapping[str, Tensor]:
            if index % epoch == 0 and settings.labels.rule == "per-class":
                found = list(self.teacher.detect(surveyed))
                self.thresholds.copy_(class_thresholds(found, len(self.thresholds), settings.labels))
            weak = [self.teacher.read(files[position]) for position in order[index]]
            weak = [pixels.flip(2) if flips(settings.views) else pixels for pixels in weak]
            strong = [StrongView.of(pixels, settings.views) for pixels in weak]
            losses = descent.step(index, lambda: self.losses(weak, strong))
            # Only once an epoch: a teacher that follows every step learns its own mistakes.
            if (index + 1) % epoch == 0:
                self._update_teacher()
            return losses

        trainer.run("teach", step, len(order), [self, descent])
        return descent
