"""skada's adapters on embeddings. Each moves the source, on which the source model's head is then trained again."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import skada
from da_core import Candidate, InputError
from da_core.data import Array, Labelled, Unlabelled
from da_core.models.logistic import Logistic, fit_logistic
from fomo_shift.io.slides import pooled
from fomo_shift.model import Model
from pydantic import Field, PositiveInt, model_validator
from sklearn.utils.extmath import randomized_svd

from da_bench.rivals.start import Rival, Start
from da_bench.selection import most_informative

SOURCE, TARGET = 1, -1


class Recipe(Start):
    """`choices` are the adapter's arguments to choose among. The first is skada's default, where it has one.

    Wider rows than `columns` are taken in so many principal directions of both domains, since the cost is cubic.
    """

    adapter: Literal["CORALAdapter", "LinearOTMappingAdapter", "OTMappingAdapter", "SubspaceAlignmentAdapter"]
    choices: list[dict[str, Any]] = Field(default=[{}], min_length=1)
    columns: PositiveInt = 512

    @model_validator(mode="after")
    def _known(self) -> Self:
        known = getattr(skada, self.adapter)().get_params()
        if unknown := [key for choice in self.choices for key in choice if key not in known]:
            raise ValueError(f"{self.adapter} has no argument {unknown[0]!r}")
        return self


@dataclass(frozen=True)
class Rows:
    """The source's rows and then the target's, as (row − `centre`) · `basis`. One scale serves all columns."""

    values: Array
    centre: Array
    basis: Array

    @classmethod
    def of(cls, source: Array, target: Array, most: int, seed: int) -> Self:
        both, basis = np.vstack([source, target]) - (centre := target.mean(0, dtype=float)), np.eye(source.shape[1])
        if source.shape[1] > most:
            basis = randomized_svd(both.astype("f4"), min(most, len(both)), n_iter=2, random_state=seed)[2].T
        basis = basis / (np.sqrt(source.var(0, dtype=float).mean()) or 1)
        return cls(both @ basis, centre, basis)


CORAL = Recipe(adapter="CORALAdapter", choices=[{"reg": "auto"}, {"reg": 0.5}])


class Shallow(Rival[Model]):
    predictor = Model
    recipes = {  # noqa: RUF012
        "default": CORAL,
        "coral": CORAL,
        "linear-transport": Recipe(adapter="LinearOTMappingAdapter", choices=[{"reg": 1e-8}, {"reg": 1.0}]),
        "exact-transport": Recipe(adapter="OTMappingAdapter"),
        "subspace": Recipe(adapter="SubspaceAlignmentAdapter", choices=[{"n_components": n} for n in (20, 80)]),
    }

    def train(self, source: Labelled[Any, Array]) -> Model:
        return self.source_model(source)

    def candidates(
        self, model: Model, source: Labelled[Any, Array], target: Unlabelled[Any]
    ) -> Iterator[Candidate[Model]]:
        x, away = (pooled(model.features(data, self.options.device)) for data in (source.inputs, target))
        rows, tried = Rows.of(x, away, self.recipe.columns, self.options.seed), {}
        for choice in self.recipe.choices:
            with suppress(ValueError):  # with fewer rows than columns, some settings have no finite answer
                tried[str(choice or "no settings")] = replace(model, head=self._head(choice, rows, source))
        if not tried:
            raise InputError(f"{self.recipe.adapter} failed with every setting. Give other `choices`.")
        yield most_informative(self.recipe.adapter, tried, lambda one: one.probabilities(away, bag=False))

    def _head(self, choice: dict[str, Any], rows: Rows, source: Labelled[Any, Array]) -> Logistic:
        """Each adapter is affine on the target, so its map is found by probing, and folded into the head."""
        known, (count, width) = len(source), rows.values.shape
        if "n_components" in choice:
            most = min(choice["n_components"], known, count - known, width)
            choice = choice | {"n_components": most, "random_state": self.options.seed}
        adapter, probes = getattr(skada, self.recipe.adapter)(**choice), np.eye(width + 1, width, -1)
        labels, domains = (
            np.r_[source.labels, [-1] * (count - known)],
            np.repeat([SOURCE, TARGET], [known, count - known]),
        )
        with warnings.catch_warnings(action="ignore"):  # of singular matrices
            moved = adapter.fit_transform(rows.values, labels, sample_domain=domains)
            seen = adapter.transform(probes, sample_domain=np.full(len(probes), TARGET))
        head = fit_logistic(moved[:known], source.labels, len(source.classes), self.recipe.head.c)
        logits = (seen - head.centre) @ head.weights + head.bias
        return Logistic(
            *(part.astype("f4") for part in (rows.centre, rows.basis @ (logits[1:] - logits[0]), logits[0]))
        )
