"""The predictor: an encoder, perhaps a two-headed network, perhaps prototypes."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
from da_core import Predictor
from da_core.data import Array, Unlabelled
from da_core.data.samples import Samples, embedded, images_of, require_width
from da_core.evaluation.classification import Predictions
from da_core.export import Graph
from da_core.models.array_api import namespace
from da_core.models.encoder import Encoder
from da_core.models.linalg import one_hot
from da_core.storage.model_folder import State, StoredModel, prefixed, under

from noisy_unida.default.prototypes import Prototypes
from noisy_unida.io.prototypes import as_arrays, from_arrays
from noisy_unida.metrics import UNKNOWN
from noisy_unida.recipes import Recipe

if TYPE_CHECKING:
    from noisy_unida.learner import Learner


@dataclass(frozen=True)
class Judgement:
    """For each sample: its features, a score a class, and how far it lies past the threshold of "unknown"."""

    features: Array
    scores: Array
    strangeness: Array

    @property
    def unknown(self) -> Array:
        return self.strangeness > 0

    def by_class(self) -> tuple[Array, Array]:
        """For each class, the mean score of the closer half of the samples that choose it, and whether those pass."""
        chosen, likeness = self.scores.argmax(1), np.zeros(self.scores.shape[1])
        present = np.zeros(len(likeness), bool)
        for label in np.unique(chosen):
            rows = np.flatnonzero(chosen == label)
            closer = rows[np.argsort(self.strangeness[rows])[: max(3, len(rows) // 2)]]
            likeness[label], present[label] = self.scores[closer, label].mean(), self.strangeness[closer].mean() <= 0
        return likeness, present


@dataclass(frozen=True)
class Model(Predictor):
    """`encoder` is None when the source was embeddings. Without `prototypes`, the learner's heads decide.

    `has_lone_sample` says that a class had just one, which its prototype gives away as the anchors do the target's.
    """

    recipe: Recipe
    classes: tuple[str, ...]
    encoder: Encoder | None
    width: int
    columns: tuple[str, ...]
    has_lone_sample: bool
    learner: "Learner | None" = None
    prototypes: Prototypes | None = None

    @property
    def finetunes(self) -> bool:
        return bool(self.encoder and self.recipe.divergence and self.recipe.divergence.finetune)

    @property
    def met_target(self) -> bool:
        return bool((self.learner and self.learner.adapted) or (self.prototypes and self.prototypes.neighbours))

    def inputs(self, data: Unlabelled[Samples], device: str) -> Samples:
        """Image files for a network that is fine-tuned; otherwise embeddings."""
        if self.finetunes:
            return images_of(data)
        return require_width(embedded(data, self.encoder, device, self.columns), self.width, data.origin)

    def embed(self, data: Unlabelled[Samples], device: str = "auto") -> Array:
        inputs = self.inputs(data, device)
        return self.features(inputs, device) if self.finetunes else np.asanyarray(inputs)

    def features(self, inputs: Samples, device: str) -> Array:
        return self.learner.features(inputs, device) if self.learner else np.asanyarray(inputs)

    def judge(self, features: Array) -> Judgement:
        if self.prototypes:
            placed = self.prototypes.place(features)
            return Judgement(placed, *self.prototypes.judge(placed))
        assert self.learner  # a recipe has one or the other
        return Judgement(features, *self.learner.judge(features))

    def predict(self, data: Unlabelled[Samples], device: str = "auto") -> Predictions:
        judged = self.judge(self.features(self.inputs(data, device), device))
        names, (positions, scores) = (*self.classes, UNKNOWN), self._answers(judged)
        return Predictions(data.ids, np.array(names)[positions], names, scores)

    def graph(self) -> Graph:
        from da_core.export import tracing

        given = tracing.images() if self.encoder else tracing.rows(self.width)
        inputs = self.encoder.traced(given) if self.encoder and not self.finetunes else given
        features = self.learner.traced_features(inputs) if self.learner else inputs
        names, (positions, scores) = (*self.classes, UNKNOWN), self._answers(self.judge(features))
        embeddings = features if self.finetunes else inputs
        return Graph(given, embeddings, one_hot(positions, len(names)), names, scores, columns=self.columns)

    def _answers(self, judged: Judgement) -> tuple[Array, Array]:
        """Each sample's position among the classes and "unknown", and its score for each of them."""
        xp = namespace(judged.scores)
        positions = xp.where(judged.unknown, len(self.classes), xp.argmax(judged.scores, axis=1))
        return positions, xp.concat([judged.scores, judged.strangeness[:, None]], axis=1)

    def state(self) -> State:
        details = {
            "classes": self.classes,
            "encoder": self.encoder and self.encoder.model_dump(),
            "width": self.width,
            "columns": self.columns,
            "heads_met_target": bool(self.learner and self.learner.adapted),
            "holds_samples": bool(self.prototypes and (self.prototypes.neighbours or self.has_lone_sample)),
            "settings": self.recipe.model_dump(exclude={"encoder"}),
        }
        weights = prefixed("network", self.learner.network.state_dict()) if self.learner else {}
        return details, weights | prefixed("prototypes", as_arrays(self.prototypes) if self.prototypes else {})

    @classmethod
    def restore(cls, stored: StoredModel) -> Self:
        details, learner = stored.details, None
        recipe = Recipe.model_validate(details["settings"])
        encoder = details["encoder"] and Encoder.stored(details["encoder"], stored.folder)
        if settings := recipe.divergence:
            from noisy_unida.learner import Learner

            tuned = encoder if settings.finetune else None
            learner = Learner.restore(under("network", stored.weights), settings, tuned, details["heads_met_target"])
        prototypes = from_arrays(under("prototypes", stored.weights)) if recipe.matching else None
        classes, columns = tuple(details["classes"]), tuple(details["columns"])
        lone = details.get("holds_samples", True)
        return cls(recipe, classes, encoder, details["width"], columns, lone, learner, prototypes)
