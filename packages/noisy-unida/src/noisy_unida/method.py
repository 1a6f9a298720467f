"""What noisy-unida supplies to da-core's workflow. In order: clean the labels, train two heads, match prototypes."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from da_core import Candidate, InputError, Method
from da_core.console import notes
from da_core.data import Array, Data, Labelled, Unlabelled
from da_core.data.images import require_readable
from da_core.data.samples import Samples, embedded, images_of, require_classes, require_like_lengths
from da_core.models.linalg import one_hot
from da_core.verdict import decide

from noisy_unida.default.label_noise import UNJUDGED, Cleaned, clean
from noisy_unida.default.open_set import match, source_prototypes
from noisy_unida.io.tables import label_tables
from noisy_unida.metrics import SOURCE_UNKNOWN, UNKNOWN, OpenSet, renamed
from noisy_unida.model import Model
from noisy_unida.recipes import RECIPES, Matching

type Source = Labelled[Samples, Array]


class NoisyUniDa(Method[Model]):
    task, predictor, recipes, optional_stages = OpenSet(), Model, RECIPES, ("divergence", "matching")

    @property
    def falls_back(self) -> bool:
        return self.recipe.matching is not None

    def read_source(self, source: Data) -> Source:
        require_classes(data := super().read_source(source))
        if UNKNOWN in data.classes:
            notes.warning("%s: its class %r is called %r from here on", data.inputs.origin, UNKNOWN, SOURCE_UNKNOWN)
        self.source: Source = renamed(data)
        return self.source

    def read_target(self, target: Data) -> Unlabelled[Samples]:
        data = super().read_target(target)
        if self.untrained.finetunes:  # the source was decoded when it was embedded
            require_readable(images_of(data))
        else:
            self.shifted = np.asanyarray(self.untrained.inputs(data, self.options.device))
            require_like_lengths(self.shifted, self.embeddings, data.origin)
        return data

    def train(self, source: Source) -> Model:
        model, x = self._with_heads(None)
        return replace(model, prototypes=source_prototypes(x, self.membership) if self.recipe.matching else None)

    def candidates(self, model: Model, source: Source, target: Unlabelled[Samples]) -> list[Candidate[Model]]:
        from noisy_unida import figures

        if model.met_target or _origin(model) != _origin(self.untrained):
            raise InputError("--model is not what train makes of this source with these settings. Leave it out.")
        away, device = target.items if model.finetunes else self.shifted, self.options.device
        adapted, x = self._with_heads(away)
        y = adapted.features(away, device)
        matched = match(x, self.membership, y, self.recipe.matching or Matching(), self.options.seed)
        adapted = replace(adapted, prototypes=matched.prototypes if self.recipe.matching else None)
        name = "prototype matching" if self.recipe.matching else "divergence optimisation"
        change = f"{matched.present.sum()} of the source's {len(model.classes)} classes were found in the target."
        candidates = [Candidate(name, adapted, change, matched.checks)]
        chosen = decide(model, candidates, self.falls_back)[0]
        judged = chosen.judge(y if chosen is adapted else model.features(away, device))
        self.findings.sections.append(figures.densities(chosen, judged, x, self.cleaned))
        figures.add_unknown(self.findings, target, judged, self.recipe.tables)
        figures.add_classes(self.findings, source.classes, matched)
        figures.add_label_noise(self.findings, source, self.cleaned)
        return candidates

    @cached_property
    def embeddings(self) -> Array:
        """The source's, from the frozen encoder."""
        return embedded(self.source.inputs, self.recipe.encoder, self.options.device)

    @cached_property
    def untrained(self) -> Model:
        data, lone = self.source.inputs, bool(np.bincount(self.source.labels).min() == 1)
        encoder = self.recipe.encoder.pinned() if isinstance(data.items, list) else None
        return Model(self.recipe, self.source.classes, encoder, self.embeddings.shape[1], data.columns, lone)

    @cached_property
    def cleaned(self) -> Cleaned:
        cleaned = clean(self.embeddings, self.source.labels, len(self.source.classes), self.source.groups)
        if not cleaned.judged:
            notes.info(UNJUDGED)
        self.findings.tables |= label_tables(self.source, cleaned, self.recipe.tables)
        return cleaned

    @cached_property
    def membership(self) -> Array:
        """Samples × classes. A trace of the given labels keeps a prototype for a class that cleaning has emptied."""
        given, cleaned = one_hot(self.source.labels, len(self.source.classes)), self.cleaned.posterior
        return 0.999 * cleaned + 0.001 * given if self.recipe.relabel else given

    def _with_heads(self, target: Samples | None) -> tuple[Model, Array]:
        """The model with its two heads trained, if the recipe has them, and its features of the source."""
        model, labels = self.untrained, self.membership.argmax(1)
        home, tuned = (self.source.inputs.items, model.encoder) if model.finetunes else (self.embeddings, None)
        if settings := self.recipe.divergence:
            from noisy_unida.learner import learn

            estimate = 0 if self.recipe.relabel else self.cleaned.noise_rate
            rate = estimate if settings.noise_rate is None else settings.noise_rate
            learner, curves = learn(home, labels, len(model.classes), target, rate, settings, tuned, self.options)
            model, self.findings.curves = replace(model, learner=learner), curves
        return model, model.features(home, self.options.device)


def _origin(model: Model) -> object:
    return model.recipe.model_dump(exclude={"encoder", "tables"}), model.encoder, model.classes, model.width
