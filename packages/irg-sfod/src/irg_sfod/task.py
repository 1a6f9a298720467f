"""Boxes as da-core's workflow sees them: how they are read, written and scored."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from da_core import AnyPath, InputError, Predictor, Scores
from da_core.data import Data
from da_core.data.arrays import is_path
from da_core.data.images import require_readable
from da_core.evaluation.task import Task
from da_core.labelling.sheets import Sheet, data_sheet
from da_core.storage.outputs import vacant

from irg_sfod.boxes import BoxPredictions, Images, LabelledImages, check_classes
from irg_sfod.io import sheets
from irg_sfod.io.images import labelled_images, plain_images
from irg_sfod.io.models import read_own_detector
from irg_sfod.io.predictions import write_results, write_table
from irg_sfod.io.rivals import read_rival
from irg_sfod.metrics import box_scores


class Detection(Task):
    """Any number of boxes in each image."""

    measure, cases, comparison = "AP50", 30, "irg_sfod.comparison:BoxComparison"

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

    def recorded(self, path: Path, target: Images, model: Any) -> Predictor:
        return read_own_detector(path, None, None) or read_rival(path, target, model.classes)

    def read_sheet(self, given: Sequence[Data], target: Images) -> Sheet:
        rounds = [(part, self.labelled(part, ())) for one in given for part in sheets.parts_of(one)]
        done = [sheets.finished(data) if is_path(part) else data for part, data in rounds]
        return data_sheet(sheets.joined(done), target)

    def sheet_for(self, model: Any, sheet: Sheet) -> Sheet:
        return sheets.in_classes(sheet, model.classes)
