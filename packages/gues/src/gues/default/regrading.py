"""The default recipe: ask about each image and two mirror images, and regrade by what the latest answers show."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from da_core import Check
from da_core.data import Array
from da_core.models.array_api import namespace, softmax
from da_core.storage.model_folder import prefixed, under

from gues.default.lesson import Lesson
from gues.default.spots import spot_scores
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
HELD_OUT = Check(
    "gain on held-out labels",
    "The gain over the grader on the labelled images, each graded without its own label, in points",
    None,
    objection="It did clearly worse than the grader on labels that it had not seen.",
)


class Regrader:
    """Keeps a few numbers for each of the latest images, and never an image. A step that is None is left out.

    A `lesson` that passes its check takes the place of all steps.
    """

    def __init__(self, grader: BlackBox, settings: Regrading) -> None:
        self.grader, self.settings, self.measured = grader, settings, dict[str, float]()
        self.lesson: Lesson | None = None
        self.restore({})

    def __call__(self, images: Array, learn: bool) -> tuple[Array, Array]:
        own = self.grader(images)
        if not (learn or self.active):
            return own, own
        logs, spots = self.look(images, own)
        if learn:
            new, old = {"logs": logs, "spots": spots[:, 0]}, self.window
            self._fit({k: np.concatenate([old.get(k, v[:0]), v])[-self.settings.window :] for k, v in new.items()})
        return self.regraded(logs, spots) if self.active else own, own

    @property
    def active(self) -> bool:
        return bool(self.pooling or self.taught)

    @property
    def taught(self) -> Lesson | None:
        """The lesson, if it has passed its check."""
        return self.lesson if self.lesson and self.steps[-1][2][0].passed else None

    def look(self, images: Array, own: Array) -> tuple[Array, Array]:
        """The logs of the three views, and the spots. `own` is the grader's answer for the images as they are."""
        views = np.stack([own, self.grader(images[:, :, ::-1]), self.grader(images[:, ::-1])], axis=1)
        return self.logs(views), self.spots(images)

    def spots(self, images: Array) -> Array:
        xp = namespace(images)
        return spot_scores(images) if self.settings.spots else 0 * xp.astype(images[:, 0, 0, :2], xp.float64)

    def logs(self, probabilities: Array) -> Array:
        xp = namespace(probabilities)
        if self.grader.answers != "grades":
            return xp.log(xp.maximum(probabilities, LEAST_PROBABILITY))
        # Falling off evenly from each bare grade, so that the views' mean peaks at their median.
        grades = self.grader.grades
        return xp.abs(probabilities @ grades[:, None] - grades) * -BARE_GRADE_SLOPE

    def regraded(self, logs: Array, spots: Array) -> Array:
        if lesson := self.taught:
            return lesson(logs, spots)
        assert self.pooling  # it is active
        logs = self.blend(self.pooling(logs), spots[:, 0]) if self.blend else self.pooling(logs)
        return self.decision(logs) if self.decision else softmax(logs)

    def teach(self, logs: Array, spots: Array, labels: Array) -> None:
        self.lesson = Lesson.fit(logs, spots, labels, self.grader.grades)
        self._fit(self.window)

    def state(self) -> dict[str, Array]:
        return self.window | prefixed("lesson", vars(self.lesson) if self.lesson else {})

    def restore(self, state: Mapping[str, Array]) -> None:
        self.lesson = Lesson(**stored) if (stored := under("lesson", state)) else None
        self._fit({name: state[name] for name in ("logs", "spots") if name in state})

    def _fit(self, window: Mapping[str, Array]) -> None:
        self._fit_steps(window)
        if self.lesson:
            count = int(self.lesson.count)
            check = replace(HELD_OUT, value=float(self.lesson.gain), at_least=-50 / count**0.5)  # a standard error
            change = f"The grades were fitted to {count} labels. New labels must verify that."
            self.steps.append(("learning from labels", change, [check]))

    def _fit_steps(self, state: Mapping[str, Array]) -> None:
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
            rising = replace(SPOTS, value=self.blend.correlation, at_least=STANDARD_ERRORS / len(spots) ** 0.5)
            self.steps.append(("bright spots", "Mirror images were pooled, and bright spots weighed in.", [rising]))
        if self.settings.decide:
            self.steps.append(("regrading", "The grader is consistent enough to regrade.", [ordered]))
            if ordered.passed:
                self.decision = Decision.fit(pooled, grades, logs[:, 0].argmax(1), self.settings.temperature)
