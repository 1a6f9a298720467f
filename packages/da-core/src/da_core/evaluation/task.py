"""A kind of prediction: how its data is read, and how its answers are written and scored."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from da_core.data import Array, Data, Labelled, Unlabelled, samples
from da_core.data.arrays import is_path
from da_core.data.labels import is_table, read_entries
from da_core.data.tables import Table, class_name, write_table
from da_core.errors import InputError
from da_core.evaluation.classification import Predictions, class_scores
from da_core.evaluation.scores import Scores
from da_core.labelling.sheets import IdIndex, Sheet, blank_rows, data_sheet, table_sheet, write_folder_sheet
from da_core.models.predictor import Predictor
from da_core.options import AnyPath
from da_core.storage.outputs import staged, vacant, vacant_for_table


class Task(ABC):
    """Classes are below; olva has masks, and irg-sfod boxes. Answers are what a `Predictor` returns."""

    measure: ClassVar[str] = "the score"
    """The headline metric, in words."""
    cases: ClassVar[int] = 10
    """How many cases a person can label in an afternoon."""
    comparison: ClassVar[str] = "da_core.labelling.comparison:Comparison"

    @abstractmethod
    def unlabelled(self, given: Data) -> Unlabelled[Any]: ...

    @abstractmethod
    def labelled(self, given: Data, splits: Sequence[str]) -> Labelled[Any, Any]:
        """Of data with splits, the first of `splits` that it has."""

    def target(self, given: Data) -> Unlabelled[Any]:
        """Data to adapt on, in an order that tells nothing of its labels."""
        return samples.in_content_order(self.unlabelled(given))

    def vacant(self, out: AnyPath, overwrite: bool, data: Unlabelled[Any]) -> Path:
        """`out`, if the answers for `data` may be written there."""
        return vacant_for_table(out, overwrite, data.origin)

    @abstractmethod
    def write(self, answers: Any, data: Unlabelled[Any], out: Path) -> None: ...

    @abstractmethod
    def score(self, answers: Any, truth: Labelled[Any, Any]) -> Scores:
        """A class's own headline metric is called `metric/class`."""

    def recorded(self, path: Path, target: Unlabelled[Any], model: Predictor) -> Predictor:
        """Any tool's answers for the target, as a rival to `model` that looks them up by id."""
        raise InputError(f"{path}: is not a model folder, and this method reads no other tool's predictions.")

    def vacant_for_sheet(self, out: AnyPath, *inputs: AnyPath, overwrite: bool) -> Path:
        """A folder may hold hours of drawing, so it is never replaced."""
        if Path(out).is_dir() and any(Path(out).iterdir()):
            raise InputError(f"{out} is not empty. Choose a new folder as --out.")
        return vacant(out, overwrite, *inputs)

    def write_sheet(self, cases: Unlabelled[Any], picked_for: str, out: Path) -> None:
        write_folder_sheet(cases, out)

    def read_sheet(self, given: Sequence[Data], target: Unlabelled[Any]) -> Sheet:
        if len(given) > 1:
            raise InputError("Put the labels of all rounds in one folder, and give that as --labels.")
        return data_sheet(self.labelled(given[0], ()), target)

    def sheet_for(self, model: Predictor, sheet: Sheet) -> Sheet:
        """The labels in the model's own terms. One that it cannot have is refused here, before any long work."""
        return sheet


class Classification(Task):
    """One class for each image, slide or row of embeddings."""

    measure, cases, comparison = "accuracy", 50, "da_core.labelling.class_comparison:ClassComparison"

    def unlabelled(self, given: Data) -> Unlabelled[Any]:
        return samples.read_unlabelled(given)

    def labelled(self, given: Data, splits: Sequence[str]) -> Labelled[Any, Array]:
        return samples.read_labelled(given, splits)

    def write(self, answers: Predictions, data: Unlabelled[Any], out: Path) -> None:
        answers.write(out)

    def score(self, answers: Predictions, truth: Labelled[Any, Array]) -> Scores:
        return class_scores(answers, truth)

    def recorded(self, path: Path, target: Unlabelled[Any], model: Predictor) -> Predictor:
        index, classes, said = IdIndex(target), model.predict(target.take([0])).classes, {}
        for entry in read_entries(Table(path), answers=True):
            place = f"{path}, row {entry.line}"
            said[target.ids[index.row(entry.name, place)]] = self.class_called(entry.label, classes) or entry.label
        if missing := [name for name in target.ids if not said.get(name)]:
            raise InputError(f"{path}: has no answer for {missing[0]}. Give predictions for the whole target.")
        if set(said.values()).isdisjoint(classes):
            raise InputError(f"{path}: names none of the model's classes ({', '.join(classes[:8])}). Rename them.")
        return _RecordedClasses(said)

    def vacant_for_sheet(self, out: AnyPath, *inputs: AnyPath, overwrite: bool) -> Path:
        path = vacant_for_table(out, overwrite, *inputs)
        if path.is_file() and any(entry.label for entry in read_entries(Table(path))):
            raise InputError(f"{path} holds labels. Choose another --out.")
        return path

    def write_sheet(self, cases: Unlabelled[Any], picked_for: str, out: Path) -> None:
        with staged(out) as file:
            write_table(file, ["id", "label", "picked_for"], blank_rows(cases, picked_for))

    def read_sheet(self, given: Sequence[Data], target: Unlabelled[Any]) -> Sheet:
        if all(isinstance(one, Mapping) or (is_path(one) and is_table(Path(one))) for one in given):
            return table_sheet(given, target)
        return super().read_sheet(given, target)

    def positions(self, sheet: Sheet, classes: Sequence[str]) -> Array:
        """Each label's position among `classes`; −1 for `other`, which says that none of them is right."""
        found = []
        for at, label in enumerate(sheet.truth.classes):
            name = self.class_called(label, classes)
            if name is None and label.casefold() != "other" and len(places := sheet.places[sheet.truth.labels == at]):
                known = ", ".join(classes[:12]) + ", …" * (len(classes) > 12)
                raise InputError(f"{places[0]}: there is no class {label!r}. Write one of {known}; or `other`.")
            found.append(-1 if name is None else classes.index(name))
        return np.array(found)[sheet.truth.labels]

    def class_called(self, label: str, classes: Sequence[str]) -> str | None:
        """The class that a person means, whatever they or a spreadsheet did to its case, spaces, zeros or end."""

        def key(name: str) -> str:
            return re.sub(r"^0+(?=\d+$)|[\s_]", "", class_name(name).casefold().rstrip("."))

        alike = [label] if label in classes else [name for name in classes if key(name) == key(label)]
        return alike[0] if len(alike) == 1 else None


@dataclass(frozen=True)
class _RecordedClasses(Predictor):
    labels: dict[str, str]

    def predict(self, data: Unlabelled[Any], device: str = "auto") -> Predictions:
        classes, positions = np.unique([self.labels[name] for name in data.ids], return_inverse=True)
        return Predictions.most_probable(data.ids, classes.tolist(), np.eye(len(classes), dtype=np.float32)[positions])
