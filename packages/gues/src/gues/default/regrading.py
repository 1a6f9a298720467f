"""The default recipe: ask about each image and two mirror images, and regrade by what the latest answers show."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from da_core import Check
from da_core.data import Array
from scipy.special import softmax

from gues.default.spots import spot_score
from gues.default.steps import (
    LEAST_AGREEMENT,
    MOST_BETTER_ORDERS,
    STANDARD_ERRORS,
    Blend,
    Decision,
    Pooling,
    better_orders,
)
from gues.io.black_box import LEAST_PROBABILITY, BlackBox
from gues.recipes import Regrading

BARE_GRADE_SLOPE = 6
ENOUGH_IMAGES = Check("images", "Images to learn from", None, objection="Too few images have come to give evidence.")
AGREEMENT = Check(
    "agreement",
    "Correlation of the answers with those for mirror images, the better of two",
    None,
    at_least=LEAST_AGREEMENT,
    objection="The grader's answers for mirror images have little to do with each other, so its own answers stand.",
)
ORDER = Check(
    "better_orders",
    "Share of the classes' orders that fit the answers better than the given one",
    None,
    at_most=MOST_BETTER_ORDERS,
    objection="The classes do not behave as grades in this order. If they are grades, name them with --classes.",
)
SPOTS = Check("spot_correlation", "Correlation of bright spots with the grader's severity", None)


class Regrader:
    """Keeps a few numbers for each of the latest images, and never an image. A step that is None is left out."""

    def __init__(self, grader: BlackBox, settings: Regrading) -> None:
        self.grader, self.settings, self.measured = grader, settings, dict[str, float]()
        self.restore({})

    def __call__(self, images: Array, learn: bool) -> tuple[Array, Array]:
        own = self.grader(images)
        if not (learn or self.pooling):
            return own, own
        views = np.stack([own, self.grader(images[:, :, ::-1]), self.grader(images[:, ::-1])], axis=1)
        logs = self._logs(views)
        spots = np.array([spot_score(image) if self.settings.spots else 0.0 for image in images])
        if learn:
            new, old = {"logs": logs, "spots": spots}, self.window
            self.restore({k: np.concatenate([old.get(k, v[:0]), v])[-self.settings.window :] for k, v in new.items()})
        if not self.pooling:
            return own, own
        logs = self.blend(self.pooling(logs), spots) if self.blend else self.pooling(logs)
        return self.decision(logs) if self.decision else softmax(logs, axis=1), own

    def state(self) -> dict[str, Array]:
        return self.window

    def restore(self, state: Mapping[str, Array]) -> None:
        """Fit each step whose checks pass. `steps` lists their names, what they change, and those checks."""
        self.window, self.evidence, self.steps = dict(state), dict[str, float](), list[tuple[str, str, list[Check]]]()
        self.pooling: Pooling | None = None
        self.blend: Blend | None = None
        self.decision: Decision | None = None
        checks = [replace(ENOUGH_IMAGES, value=len(state.get("spots", ())), at_least=self.settings.warm_up)]
        self.steps.append(("pooling", "The answers for mirror images were pooled.", checks))
        if not checks[0].passed:
            return
        logs, spots, grades = state["logs"], state["spots"], self.grader.grades
        pooling = Pooling.fit(logs)
        self.evidence["mirrored_agreement"], self.evidence["flipped_agreement"] = pooling.agreement[1:].tolist()
        checks.append(replace(AGREEMENT, value=pooling.agreement[1:].max()))
        if not checks[1].passed:
            return
        self.pooling, pooled = pooling, pooling(logs)
        self.evidence["better_orders"] = better_orders(pooled, grades)
        ordered = replace(ORDER, value=self.evidence["better_orders"])
        if ordered.passed and self.settings.spots:
            self.blend = Blend.fit(logs[:, pooling.trusted], pooled, spots, grades)
            self.evidence |= {"spot_correlation": self.blend.correlation, "spot_weight": self.blend.weight}
            pooled = self.blend(pooled, spots)
            rising = replace(SPOTS, value=self.blend.correlation, at_least=STANDARD_ERRORS / np.sqrt(len(spots)))
            self.steps.append(("bright spots", "Mirror images were pooled, and bright spots weighed in.", [rising]))
        if self.settings.decide:
            self.steps.append(("regrading", "The grader is consistent enough to regrade.", [ordered]))
            if ordered.passed:
                self.decision = Decision.fit(pooled, grades, logs[:, 0].argmax(1), self.settings.temperature)

    def _logs(self, probabilities: Array) -> Array:
        if self.grader.answers != "grades":
            return np.log(probabilities.clip(LEAST_PROBABILITY))
        # Falling off evenly from each bare grade, so that the views' mean peaks at their median.
        grades = self.grader.grades
        return -BARE_GRADE_SLOPE * np.abs((probabilities @ grades)[..., None] - grades)
