"""What noisy-unida supplies to da-core's workflow. In order: clean the labels, train two heads, match prototypes."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from da_core import Candidate, InputError, Method
from da_core.console import notes
from da_core.data import Array, Data, Labelled, Unlabelled
from da_core.data.images import require_readable
from da_core.data.samples import Samples, embedded, images_of, require_classes, require_like_lengths
from da_core.labelling.sheets import Sheet
from da_core.models.linalg import one_hot
from da_core.verdict import decide

from noisy_unida.default.checks import Evidence
from noisy_unida.default.label_noise import UNJUDGED, Cleaned, clean
from noisy_unida.default.open_set import match, tightened
from noisy_unida.default.source import Rehearsal, fit_source
from noisy_unida.io.tables import label_tables
from noisy_unida.metrics import SOURCE_UNKNOWN, UNKNOWN, OpenSet, renamed
from noisy_unida.model import Judgement, Model
from noisy_unida.recipes import RECIPES

type Source = Labelled[Samples, Array]
MISFIT = "--model is not what train makes of this source with these settings. Leave it out."
FAR = "The target lies so far from the source that a new class can pass for a known one. Label some cases to check."
MATCHED = "The shift between the sites was removed, and each sample is judged together with its neighbours."
PROBES = 100


class NoisyUniDa(Method[Model]):
    task, predictor, recipes, optional_stages = OpenSet(), Model, RECIPES, ("divergence", "matching")
    rehearsal: Rehearsal | None = None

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
        model = self._with_heads(None)
        return replace(model, prototypes=self._rehearsed(model).prototypes) if self.recipe.matching else model

    def candidates(self, model: Model, source: Source, target: Unlabelled[Samples]) -> list[Candidate[Model]]:
        from noisy_unida import figures

        if model.met_target or _origin(model) != _origin(self.untrained):
            raise InputError(MISFIT)
        away = target.items if model.finetunes else self.shifted
        offered = self._prototypes(model, away) if self.recipe.matching else self._heads(away)
        candidates = [candidate for candidate, _ in offered]
        chosen = decide(model, candidates, self.falls_back)[0]
        known = (judged for candidate, judged in offered if candidate.predictor is chosen)
        judged = next(known, None) or model.judge(self._features(model, away))
        assert self.rehearsal
        self.findings.sections.append(figures.densities(chosen, judged, self.rehearsal.features, self.cleaned))
        figures.add_unknown(self.findings, target, judged, self.recipe.tables)
        figures.add_classes(self.findings, source.classes, judged)
        figures.add_label_noise(self.findings, source, self.cleaned)
        return candidates

    def learn(self, model: Model, source: Source, target: Unlabelled[Samples], sheet: Sheet) -> list[Candidate[Any]]:
        from noisy_unida import figures

        (lesson,), device = super().learn(model, source, target, sheet), self.options.device
        if not (self.falls_back and lesson.objection):
            said = lesson.predictor.predict(target, device)
            x = model.embed(target, device)
            judged = Judgement(x - x.mean(0), said.scores, said.labels == UNKNOWN)
            figures.add_unknown(self.findings, target, judged, self.recipe.tables)
            self.findings.cautions = [text for text in self.findings.cautions if text != FAR]
        return [lesson]

    def _prototypes(self, model: Model, away: Samples) -> list[tuple[Candidate[Model], Judgement]]:
        rehearsal = self._rehearsed(model)
        evidence = Evidence(rehearsal, self._features(model, away))
        expected = rehearsal.prototypes.threshold(evidence.scores[:PROBES])
        if not np.allclose(model.judge(evidence.target[:PROBES]).strangeness, expected, atol=0.005):
            raise InputError(MISFIT)
        bold = self._with_heads(away)
        x, y, doubted = self._features(bold), self._features(bold, away), float(evidence.unknown.mean())
        bold = replace(bold, prototypes=match(x, self.membership, y, doubted, self.recipe.matching, self.options.seed))
        mild = replace(model, prototypes=tightened(rehearsal.prototypes, evidence.scores))
        first, second = mild.judge(evidence.target), bold.judge(y)
        if evidence.moved_far:
            self.findings.cautions.append(FAR)
        mild_checks = evidence.for_threshold(first.strangeness, second.strangeness)
        bold_checks = evidence.for_matching(second.scores, second.strangeness)
        return [
            (Candidate("a new threshold", mild, "Only the threshold of unknown was tightened.", mild_checks), first),
            (Candidate("prototype matching", bold, f"{MATCHED} {_found(second)}", bold_checks), second),
        ]

    def _heads(self, away: Samples) -> list[tuple[Candidate[Model], Judgement]]:
        adapted = self._with_heads(away)
        evidence = Evidence(self._rehearsed(adapted), self._features(adapted, away))
        judged = adapted.judge(evidence.target)
        return [(Candidate("divergence optimisation", adapted, _found(judged), evidence.for_heads()), judged)]

    def _rehearsed(self, model: Model) -> Rehearsal:
        """Made once: `train` and `candidates` ask about the same model."""
        self.rehearsal = self.rehearsal or fit_source(self._features(model), self.membership, self.source.groups)
        return self.rehearsal

    def _features(self, model: Model, target: Samples | None = None) -> Array:
        """Of the target if it is given, and otherwise of the source."""
        return model.features(self._home if target is None else target, self.options.device)

    @property
    def _home(self) -> Samples:
        return self.source.inputs.items if self.untrained.finetunes else self.embeddings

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

    def _with_heads(self, target: Samples | None) -> Model:
        """The model with its two heads trained, if the recipe has them."""
        model, labels = self.untrained, self.membership.argmax(1)
        if not (settings := self.recipe.divergence):
            return model
        from noisy_unida.learner import learn

        estimate = 0 if self.recipe.relabel else self.cleaned.noise_rate
        rate = estimate if settings.noise_rate is None else settings.noise_rate
        tuned = model.encoder if model.finetunes else None
        learner, curves = learn(self._home, labels, len(model.classes), target, rate, settings, tuned, self.options)
        self.findings.curves = curves
        return replace(model, learner=learner)


def _found(judged: Judgement) -> str:
    present = judged.by_class()[1]
    return f"{present.sum()} of the source's {len(present)} classes were found in the target."


def _origin(model: Model) -> object:
    encoder = model.encoder and model.encoder.identity
    return model.recipe.model_dump(exclude={"encoder", "tables"}), encoder, model.classes, model.width
