"""Any classifier, with a lesson from the target's labels on top of it."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from da_core.data import Array, Labelled, Unlabelled
from da_core.errors import InputError
from da_core.evaluation.classification import Predictions
from da_core.evaluation.task import Classification, Task
from da_core.export import Graph
from da_core.labelling.lesson import LANDMARKS, Lesson, fit_lesson
from da_core.labelling.sheets import Sheet
from da_core.models.predictor import Predictor
from da_core.options import Options
from da_core.storage.model_folder import LESSON, State, prefixed
from da_core.verdict import Candidate, Check


@dataclass(frozen=True)
class Taught(Predictor):
    base: Predictor
    lesson: Lesson

    def predict(self, data: Unlabelled[Any], device: str = "auto") -> Predictions:
        said: Predictions = self.base.predict(data, device)
        return Predictions.most_probable(
            data.ids, said.classes, self.lesson(said.probabilities, self.embed(data, device))
        )

    def embed(self, data: Unlabelled[Any], device: str = "auto") -> Array:
        return self.base.embed(data, device)

    def graph(self) -> Graph:
        base = self.base.graph()
        return replace(base, probabilities=self.lesson(base.probabilities, base.embeddings), scores=None)

    @property
    def serves_source(self) -> bool:
        return self.base.serves_source

    def state(self) -> State:
        details, weights = self.base.state()
        return details | {"holds_samples": True}, {**weights, **prefixed(LESSON, vars(self.lesson))}


def taught(
    model: Predictor, source: Any, target: Unlabelled[Any], sheet: Sheet, task: Task, options: Options
) -> Candidate[Predictor]:
    if not isinstance(task, Classification):
        raise InputError("This method cannot learn from labels. Leave out --labels, and use them with `verify`.")
    said: Predictions = model.predict(target, options.device)
    labels, home = task.positions(sheet, said.classes), None
    if not (count := int(np.sum(labels >= 0))):
        raise InputError("Every label is `other`, so there is nothing to learn. Is this the right model?")
    if isinstance(source, Labelled) and set(source.classes) <= set(said.classes):
        some = source.take(np.sort(np.random.default_rng(options.seed).permutation(len(source))[:LANDMARKS]))
        columns = np.array([said.classes.index(name) for name in some.classes])
        home = model.embed(some.inputs, options.device), columns[some.labels]
    x, rows = model.embed(target, options.device), sheet.rows[labels >= 0]
    lesson = fit_lesson(x, said.probabilities, rows, labels[labels >= 0], home, options.seed)
    without, with_it = 100 * lesson.accuracy.astype(float)
    check = Check(
        "gain on held-out labels",
        "The change in accuracy on the labelled cases, each predicted without its own label, in points",
        with_it - without,
        at_least=-50 / math.sqrt(count),  # one standard error, at most
        objection="It did clearly worse on labels that it had not seen.",
    )
    change = f"The model learned from {count} labels, together with the unlabelled target. New labels must verify it."
    return Candidate("learning from labels", Taught(model, lesson), change, [check])
