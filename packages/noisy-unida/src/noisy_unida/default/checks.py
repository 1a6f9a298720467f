"""The label-free checks that decide whether the source-only model is changed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from da_core import Check
from da_core.data import Array
from da_core.models.linalg import class_means, one_hot

from noisy_unida.default.prototypes import distances
from noisy_unida.default.source import Rehearsal

LEAST_SAMPLES = 20
# Recognition looks at the best fifth of the target, so that most of it may be new classes.
BEST = 0.8
UNRECOGNISED = "No source class can be recognised in the target with confidence."


@dataclass(frozen=True)
class Evidence:
    """How the source-only model sees the rows of `target`, beside how it saw held-out rows of the source."""

    source: Rehearsal
    target: Array

    @cached_property
    def scores(self) -> Array:
        return self._scores(self.target)

    @cached_property
    def unknown(self) -> Array:
        return self.source.prototypes.threshold(self.scores) > 0

    def for_heads(self) -> list[Check]:
        return [self._samples(), self._recognition()]

    def for_threshold(self, strangeness: Array, matched: Array) -> list[Check]:
        """A mild shift alone makes a new threshold reject more. So the `matched` model, which undoes it, must too."""
        stricter = Check(
            "newly_unknown",
            "The rise in the target's unknown share, by the lower of the two adapted models",
            min(np.mean(strangeness > 0), np.mean(matched > 0)) - self.unknown.mean(),
            at_least=0.02,
            objection="A threshold set on the target would find no more new things.",
        )
        return [self._samples(), self._unusual(), stricter]

    def for_matching(self, scores: Array, strangeness: Array) -> list[Check]:
        same = (scores.argmax(1) == self.scores.argmax(1)) & (strangeness <= 0)
        kept = Check(
            "answers_kept",
            "The share of the source model's named classes that the adapted model repeats",
            1 if self.unknown.all() else same[~self.unknown].mean(),
            at_least=0.85,
            objection="It takes back too many answers that the source model gave with confidence.",
        )
        return [self._samples(), self._rejected(), self._recognition(), kept, self._firmness(strangeness)]

    def _scores(self, x: Array) -> Array:
        return self.source.prototypes.classes(self.source.prototypes.place(x))

    def _samples(self) -> Check:
        few = f"It takes {LEAST_SAMPLES} target samples to adapt, and there are {len(self.target)}."
        return Check("samples", "Target samples used", len(self.target), at_least=LEAST_SAMPLES, objection=few)

    def _unusual(self) -> Check:
        """Each class has its own usual distance, so that another class mix is nothing unusual."""
        home, away = self.source.held_out, self.scores
        usual = class_means(distances(home)[0][:, None], one_hot(home.argmax(1), home.shape[1]))[:, 0] + 1e-6
        at_home, here = (distances(scores)[0] / usual[scores.argmax(1)] for scores in (home, away))
        return Check(
            "unusual_share",
            "The share of the target that lies further from its class than nine in ten source samples",
            np.mean(here > np.quantile(at_home, 0.9)),
            at_least=0.2,
            objection="The target lies as close to the classes as the source does.",
        )

    def _rejected(self) -> Check:
        at_home = np.mean(self.source.prototypes.threshold(self.source.held_out) > 0)
        return Check(
            "source_model_unknown",
            "The share of the target that the source model calls unknown",
            self.unknown.mean(),
            at_least=max(0.2, float(at_home) + 0.1),
            objection="The source model already finds a class for most of the target, so there is little to gain.",
        )

    def _firmness(self, strangeness: Array) -> Check:
        """A tight cluster that lies on the threshold falls to either side by chance, and may be a whole new class."""
        named, gained = strangeness < 0, (strangeness < 0) & self.unknown
        return Check(
            "firmness",
            "How far inside the threshold the newly named samples lie, beside all named ones; 1 if they are few",
            np.median(strangeness[gained]) / np.median(strangeness[named]) if gained.mean() >= 0.05 else 1,
            at_least=0.2,
            objection="The samples that it would newly give a class lie too close to the threshold.",
        )

    @cached_property
    def moved_far(self) -> bool:
        """Whether the target's mean lies further from the source's than its classes do, which no class mix explains."""
        means, mix = class_means(self.source.features, self.source.membership), self.source.membership.mean(0)
        offset, spread = self.target.mean(0) - mix @ means, means - mix @ means
        return bool(offset @ offset > mix @ np.square(spread).sum(1))

    def _recognition(self) -> Check:
        """Far from the source, known classes score as low as new ones. Only another subject is ruled out there."""
        second, first = np.partition(self.source.held_out, -2, axis=1)[:, -2:].T
        if self.moved_far:
            centred = self.target - self.target.mean(0) + self.source.prototypes.space.centre
            name, meaning = "resemblance", "How the best of the target scores once centred, from 0 to 1 at home"
            scores, stranger = self._scores(centred), 0
        else:
            name, meaning = "recognition", "How the best of the target scores, from 0 for a wrong class to 1 at home"
            scores, stranger = self.scores, second.mean()
        value = (np.quantile(scores.max(1), BEST) - stranger) / max(np.quantile(first, BEST) - stranger, 1e-6)
        return Check(name, meaning, value, at_least=0.3, objection=UNRECOGNISED)
