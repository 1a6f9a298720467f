"""The smallest method that there can be."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from da_core import Arguments, Candidate, Check, Method, Predictions, Predictor, Workflow, argument
from scipy.special import softmax


@dataclass(frozen=True)
class NearestMean(Predictor):
    classes: list
    means: np.ndarray

    def predict(self, data, device="auto"):
        distances = np.linalg.norm(data.items[:, None] - self.means, axis=2)
        return Predictions.most_probable(data.ids, self.classes, softmax(-distances, axis=1))


class Recentre(Method):
    predictor = NearestMean

    def train(self, source):
        x = source.inputs.items
        return NearestMean(source.classes, np.stack([x[source.labels == k].mean(0) for k in np.unique(source.labels)]))

    def candidates(self, model, source, target):
        shift = target.items.mean(0) - source.inputs.items.mean(0)
        check = Check("shift", "The distance <b>between</b>", np.linalg.norm(shift), at_least=self.arguments.least)
        yield Candidate("recentring", replace(model, means=model.means + shift), "The means were moved.", [check])


@dataclass(frozen=True, kw_only=True)
class Own(Arguments):
    least: float = argument("adapt", "The smallest shift to correct.", 1.0)


@pytest.fixture(scope="session")
def tool():
    return Workflow("recentre", Recentre, "Move the means.", Own, {"adapt.target": "Rows from elsewhere."})
