"""irg-sfod as da-core's workflow sees it. Inputs are read and checked here, before detectron2 is fetched or started."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from da_core import AnyPath, Candidate, InputError, Method, Scores
from da_core.data import Data
from da_core.data.images import require_readable
from da_core.evaluation.task import Task
from da_core.storage.cache import fingerprint
from da_core.storage.outputs import vacant

from irg_sfod.boxes import BoxPredictions, Images, LabelledImages, check_classes
from irg_sfod.io.images import labelled_images, plain_images
from irg_sfod.io.models import SavedDetector, read_own_detector
from irg_sfod.io.predictions import write_results, write_table
from irg_sfod.metrics import box_scores
from irg_sfod.recipes import RECIPES
from irg_sfod.worker import call


class Detection(Task):
    """Any number of boxes in each image."""

    def unlabelled(self, given: Data) -> Images:
        require_readable((images := plain_images(given)).items)
        return images

    def labelled(self, given: Data, splits: Sequence[str]) -> LabelledImages:
        require_readable((data := labelled_images(given, splits)).inputs.items)
        if not any(objects.counted.any() for objects in data.labels):
            raise InputError(f"{data.inputs.origin}: holds no box. Give labelled images.")
        return data

    def vacant(self, out: AnyPath, overwrite: bool, data: Images) -> Path:
        if Path(out).suffix.lower() not in ("", ".csv", ".txt", ".xlsx", ".json"):
            raise InputError(f"{out}: the output is a table or COCO results. End its name in .csv, .xlsx or .json.")
        return vacant(out, overwrite, data.origin)

    def write(self, answers: BoxPredictions, data: Images, out: Path) -> None:
        (write_results if out.suffix.lower() == ".json" else write_table)(out, answers, data)

    def score(self, answers: BoxPredictions, truth: LabelledImages) -> Scores:
        check_classes(answers.classes, truth.classes, truth.inputs.origin)
        return box_scores(answers.images, answers.classes, truth)


class IrgSfod(Method[SavedDetector]):
    task, predictor, recipes = Detection(), SavedDetector, RECIPES

    @property
    def falls_back(self) -> bool:
        return self.recipe.fall_back

    def load(self, model: AnyPath) -> SavedDetector:
        return read_own_detector(Path(model), self.arguments.weights, self.arguments.classes) or super().load(model)

    def train(self, source: LabelledImages) -> SavedDetector:
        training, boxes = self.recipe.training, [vars(objects) for objects in source.labels]
        identity = fingerprint(training, source.inputs.items, source.classes, boxes)
        return call("faster_rcnn.training:train", source, training, replace(self.options, settings={}), identity)

    def candidates(self, model: SavedDetector, source: None, target: Images) -> list[Candidate[SavedDetector]]:
        identity = fingerprint(self.recipe, target.items, model.config, model.weights)
        options = replace(self.options, settings={})
        found, self.findings = call("default.adaptation:adapt", model, target.items, self.recipe, options, identity)
        return [replace(candidate, predictor=candidate.predictor or model) for candidate in found]

    def evaluate(self, model: SavedDetector, truth: LabelledImages) -> Scores:
        check_classes(model.classes, truth.classes, truth.inputs.origin)  # before the slow part
        return super().evaluate(model, truth)
