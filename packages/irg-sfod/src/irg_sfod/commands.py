"""The command line and the Python API: da-core's verbs, with `score` and `export`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from da_core import DEFAULTS, AnyPath, Arguments, Options, Scores, SourceFreeWorkflow, argument
from da_core.data import Data
from da_core.data.splits import TESTING
from da_core.storage.outputs import vacant
from da_core.storage.predictors import opened
from da_core.workflow import Model

from irg_sfod.io.images import labelled_images
from irg_sfod.io.models import files_of
from irg_sfod.io.predictions import read_table
from irg_sfod.worker import call

WITH_MODEL = "adapt predict evaluate export"
WORDING = {
    "source": "A PASCAL VOC folder, a COCO JSON file or a YOLO folder. Of data with splits, train is used.",
    "model": "A model folder; or your own detectron2 config (YAML), or the folder that holds it as config.yaml.",
    "target": "A folder of images from the new place.",
    "data": "Labelled images, as for train. Of data with splits, test is used, or else val.",
    "predict": "Detect objects.",
    "predict.data": "An image, a folder of images, or a COCO JSON file that lists them.",
    "predict.out": "A .csv or .xlsx table (id, label, score, x0, y0, x1, y1), or COCO results if it ends in .json.",
    "pick.out": "A new folder, which gets the chosen images in images/. Draw every object in them.",
    "pick.count": "How many images. 30 unless given.",
    "pick.labels": "The labelled folders of earlier rounds, whose images are not chosen again.",
    "labels": "The folder of pick with boxes drawn, as PASCAL VOC, COCO or YOLO. Repeat it for each round.",
    "against": "Another rival: a model, or detections on the target as a table, COCO results or YOLO's labels folder.",
    "predictions": "The table that predict wrote.",
    "export.out": "The folder to write config.yaml, model_final.pth and classes.txt in.",
}


@dataclass(frozen=True, kw_only=True)
class OwnDetector(Arguments):
    weights: str | None = argument(WITH_MODEL, "A config's .pth or .pkl. By default, model_final.pth beside it.")
    classes: str | None = argument(WITH_MODEL, "A config's class names, one a line. By default, classes.txt.")


class DetectionWorkflow(SourceFreeWorkflow):
    verbs = (*SourceFreeWorkflow.verbs, "score")

    def predict(
        self, model: Model, data: Data, /, out: AnyPath | None = None, *, options: Options = DEFAULTS, **own: Any
    ) -> Any:
        if out:
            vacant(out, True, *files_of(model, *own.values()))
        return super().predict(model, data, out, options=options, **own)

    def score(self, predictions: AnyPath, data: Data, /, *, options: Options = DEFAULTS) -> Scores:
        """Score saved detections: AP50 and COCO AP, per class."""
        with self.job("score", options, {}) as method:
            truth = labelled_images(data, TESTING)
            return method.task.score(read_table(Path(predictions), truth.inputs), truth)

    def export(self, model: Model, /, out: AnyPath, *, options: Options = DEFAULTS, **own: Any) -> None:
        """Write a model as plain detectron2 loads it."""
        with self.job("export", options, own, out) as method:
            folder = vacant(out, options.overwrite, *files_of(model, *own.values()))
            call("faster_rcnn.conversion:export", opened(method, model), folder)


SUMMARY = "Adapt a detectron2 Faster R-CNN to new images, with no labels and no source data."
workflow = DetectionWorkflow("irg-sfod", "irg_sfod.method:IrgSfod", SUMMARY, OwnDetector, WORDING)
main = workflow.main
