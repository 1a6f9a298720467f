"""The default recipe: ask about each image and two mirror images, and regrade by what the latest answers show."""

from collections.abc import Mapping

import numpy as np
from da_core.data import Array
from scipy.special import softmax

from gues.answerers import Answerer
from gues.black_box import LEAST_PROBABILITY, BlackBox
from gues.policy import MOST_BETTER_ORDERS, Blend, Decision, Pooling, better_orders
from gues.recipes import Regrading
from gues.spots import spot_score

BARE_GRADE_SLOPE = 6


class Regrader(Answerer):
    """Keeps a few numbers for each of the latest images, and never an image. A step that is None is left out."""

    def __init__(self, grader: BlackBox, settings: Regrading) -> None:
        super().__init__(grader)
        self.settings, self.window = settings, dict[str, Array]()
        self.pooling: Pooling | None = None
        self.blend: Blend | None = None
        self.decision: Decision | None = None
        self.evidence: dict[str, float] = {}

    def __call__(self, images: Array, learn: bool) -> tuple[Array, Array]:
        own = self.grader(images)
        if not (learn or self.pooling):
            return own, own
        views = np.stack([own, self.grader(_mirrored(images)), self.grader(images[:, ::-1])], axis=1)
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
        self.window, self.evidence = dict(state), {}
        self.pooling = self.blend = self.decision = None
        if len(state.get("spots", ())) >= self.settings.warm_up:
            self._fit(state["logs"], state["spots"], self.grader.grades)

    def _fit(self, logs: Array, spots: Array, grades: Array) -> None:
        pooling = Pooling.fit(logs)
        self.evidence["mirrored_agreement"], self.evidence["flipped_agreement"] = pooling.agreement[1:].tolist()
        if pooling.trusted.sum() < 2:
            return
        self.pooling, pooled = pooling, pooling(logs)
        self.evidence["better_orders"] = better_orders(pooled, grades)
        if self.evidence["better_orders"] > MOST_BETTER_ORDERS:
            return
        if self.settings.spots:
            self.blend = Blend.fit(logs[:, pooling.trusted], pooled, spots, grades)
            self.evidence |= {"spot_correlation": self.blend.correlation, "spot_weight": self.blend.weight}
            pooled = self.blend(pooled, spots)
        if self.settings.decide:
            self.decision = Decision.fit(pooled, grades, logs[:, 0].argmax(1), self.settings.temperature)

    def _logs(self, probabilities: Array) -> Array:
        if self.grader.calling.answers != "grades":
            return np.log(probabilities.clip(LEAST_PROBABILITY))
        # Falling off evenly from each bare grade, so that the views' mean peaks at their median.
        grades = self.grader.grades
        return -BARE_GRADE_SLOPE * np.abs((probabilities @ grades)[..., None] - grades)


def _mirrored(images: Array) -> Array:
    """NumPy copies whole pixels many times faster than it copies channels."""
    pixels = np.ascontiguousarray(images).view("V3")
    return pixels.take(np.arange(pixels.shape[2])[::-1], axis=2).view(np.uint8)
