"""Methods that tune the source model's whole network: its encoder, and its head as a linear layer."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from da_core import Candidate
from da_core.data import Array, Labelled, Unlabelled
from da_core.training import Trainer
from torch.optim.swa_utils import update_bn

from da_bench.rivals.networks import Images, Network, Tuned
from da_bench.rivals.start import Rival
from da_bench.rivals.tuning import Recipe, Tuning
from da_bench.selection import most_informative

ADABN = Recipe(rates=[1])


class Deep(Rival[Tuned]):
    predictor = Tuned
    recipes = {  # noqa: RUF012
        "default": ADABN,
        "adabn": ADABN,
        "tent": Recipe(method="TENT", rates=[2.5e-4, 2.5e-3], epochs=1, decay=0),
        "shot": Recipe(method="SHOT", decay=1e-3, weight=0.3),
        "dann": Recipe(method="DANN", batch=32),
        "deep-coral": Recipe(method="Deep CORAL", weight=0.75),
    }

    def train(self, source: Labelled[Any, Array]) -> Tuned:
        return Tuned(self.source_model(source))

    def candidates(
        self, model: Tuned, source: Labelled[Any, Array], target: Unlabelled[Any]
    ) -> Iterator[Candidate[Tuned]]:
        tried = {}
        for rate in self.recipe.rates:
            trainer = Trainer.start(self.options, self.recipe, rate, source.inputs.items, source.labels, target.items)
            network = Network(model.base).to(trainer.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
            home, away = (Images(data.items, model.base.encoder) for data in (source.inputs, target))
            if self.recipe.method != "AdaBN":
                Tuning(network, self.recipe, home, torch.tensor(source.labels), away).fit(rate, trainer)
            if self.recipe.method in ("AdaBN", "TENT"):  # which answer by the target's own statistics
                update_bn((away[rows] for rows in away.batches(self.recipe.batch)), network)
            weights = {name: value.contiguous().numpy(force=True) for name, value in network.state_dict().items()}
            tried["no training" if self.recipe.method == "AdaBN" else f"the rate {rate:g}"] = replace(
                model, weights=weights
            )
        yield most_informative(self.recipe.method, tried, lambda one: one.predict(target, self.options.device).scores)
