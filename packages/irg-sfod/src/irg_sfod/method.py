"""irg-sfod as da-core's workflow sees it. Inputs are read and checked here, before detectron2 is fetched or started."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
from da_core import AnyPath, Candidate, Method, Options, Scores
from da_core.labelling.sheets import Sheet
from da_core.storage.cache import fingerprint

from irg_sfod.boxes import Images, LabelledImages, check_classes
from irg_sfod.default.checks import enough_images
from irg_sfod.default.shift import Site, shifted
from irg_sfod.io.models import SavedDetector, read_own_detector
from irg_sfod.recipes import RECIPES
from irg_sfod.task import Detection
from irg_sfod.worker import call

UNTESTED = "The detector holds no record of its own site, so only its answers could show a shift."


class IrgSfod(Method[SavedDetector]):
    task, predictor, recipes = Detection(), SavedDetector, RECIPES
    exported = "detector"
    site: Site
    """The target's, once `candidates` has seen it."""

    @property
    def falls_back(self) -> bool:
        return self.recipe.fall_back

    @property
    def repeated(self) -> dict[str, str]:
        """A model folder holds its own weights and classes."""
        return super().repeated | {"options": ""}

    def load(self, model: AnyPath) -> SavedDetector:
        return read_own_detector(Path(model), self.arguments.weights, self.arguments.classes) or super().load(model)

    def train(self, source: LabelledImages) -> SavedDetector:
        training = self.recipe.training
        model = call("faster_rcnn.training:train", source, training, self._options, _identity(training, source))
        return replace(model, site=Site.of(source.inputs))

    def candidates(self, model: SavedDetector, source: None, target: Images) -> list[Candidate[SavedDetector]]:
        recipe, self.site = self.recipe, Site.of(target)
        needed = [enough_images(len(target))]
        if model.site and recipe.shift:
            needed.append(shifted(model.site, self.site, recipe.shift))
        if (start := Candidate("adaptation", model, "", needed)).objection and self.falls_back:
            return [start]
        identity = fingerprint(recipe, target.items, model.config, model.weights)
        found, self.findings = call("default.adaptation:adapt", model, target.items, recipe, self._options, identity)
        if recipe.shift and not model.site:
            self.findings.cautions.append(UNTESTED)
        return [*[start] * self.falls_back, *map(self._fitted_here, found)]

    def learn(self, model: SavedDetector, source: None, target: Images, sheet: Sheet) -> list[Candidate[SavedDetector]]:
        others = target.take(np.setdiff1d(range(len(target)), sheet.rows)).items
        identity = _identity([self.recipe, others, model.config, model.weights], sheet.truth)
        found, curves = call("default.learning:learn", model, sheet.truth, others, self.recipe, self._options, identity)
        self.findings.curves |= curves
        return [self._fitted_here(found)]

    def evaluate(self, model: SavedDetector, truth: LabelledImages) -> Scores:
        check_classes(model.classes, truth.classes, truth.inputs.origin)  # before the slow part
        return super().evaluate(model, truth)

    @cached_property
    def _options(self) -> Options:
        """For the worker, which gets the recipe in place of the settings."""
        return replace(self.options, settings={})

    def _fitted_here(self, candidate: Candidate[SavedDetector]) -> Candidate[SavedDetector]:
        return replace(candidate, predictor=replace(candidate.predictor, site=self.site))


def _identity(job: object, data: LabelledImages) -> str:
    return fingerprint(job, data.inputs.items, data.classes, [vars(objects) for objects in data.labels])
