"""Class predictions: their file, and their scores. Classes match by name, never by position."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from da_core.data import Array, Labelled
from da_core.data.tables import write_csv, write_table
from da_core.errors import InputError
from da_core.evaluation.scores import Scores
from da_core.storage.outputs import staged


@dataclass(frozen=True)
class Predictions:
    """One label a sample, and `scores` with a column for each of `classes`."""

    ids: Sequence[str]
    labels: Array
    classes: Sequence[str]
    scores: Array

    @classmethod
    def most_probable(cls, ids: Sequence[str], classes: Sequence[str], probabilities: Array) -> "Predictions":
        return cls(ids, np.array(classes)[probabilities.argmax(1)], classes, probabilities)

    @property
    def positions(self) -> Array:
        """Each label's position among the classes."""
        order = np.argsort(self.classes)
        return order[np.searchsorted(self.classes, self.labels, sorter=order)]

    @property
    def probabilities(self) -> Array:
        """The scores if they are probabilities; otherwise all of it on each label."""
        if self.scores.min() >= 0 and np.allclose(self.scores.sum(1), 1, atol=1e-3):
            return np.asarray(self.scores, np.float32)
        return np.eye(len(self.classes), dtype=np.float32)[self.positions]

    def write(self, out: Path) -> None:
        with staged(out) as file:
            write_table(file, *self._table())

    def append(self, file: Path) -> None:
        write_csv(file, *self._table(), append=True)

    def _table(self) -> tuple[list[str], Iterator[list[object]]]:
        header = ["id", "label", *(f"score_{name}" for name in self.classes)]
        samples = zip(self.ids, self.labels.tolist(), self.scores, strict=True)
        return header, ([name, label, *scores.astype(float).round(6).tolist()] for name, label, scores in samples)


def true_names(truth: Labelled[object, Array], classes: Sequence[str]) -> Array:
    """Each sample's class name, once it is clear that the model names its classes in the same way."""
    if not set(truth.classes) & set(classes):
        raise InputError(
            f"{truth.inputs.origin}: its classes ({', '.join(truth.classes[:4])}) include none of the model's "
            f"({', '.join(classes[:4])}). Name them as in the source."
        )
    spelt = {name.casefold(): name for name in classes}
    for name in set(truth.classes) - set(classes):
        if name.casefold() in spelt and len(name) > 1:
            raise InputError(f"{truth.inputs.origin}: the model calls {name!r} {spelt[name.casefold()]!r}. Rename it.")
    return np.array(truth.classes)[truth.labels]


def class_scores(predictions: Predictions, truth: Labelled[object, Array]) -> Scores:
    """Accuracy, mean recall over the classes present, and one-against-rest AUC averaged over those classes."""
    from sklearn.metrics import roc_auc_score

    names = true_names(truth, predictions.classes)
    right = predictions.labels == names
    areas = [
        roc_auc_score(names == name, predictions.scores[:, index])
        for index, name in enumerate(predictions.classes)
        if 0 < np.sum(names == name) < len(names)
    ]
    metrics = {
        "accuracy": 100 * float(right.mean()),
        "balanced_accuracy": 100 * float(np.nanmean(recalls(right, truth.labels, len(truth.classes)))),
        "auc": 100 * float(np.mean(areas)) if areas else np.nan,
    }
    if strangers := int(np.sum(~np.isin(names, predictions.classes))):
        metrics["samples_of_classes_the_model_lacks"] = strangers
    return Scores(metrics, truth.groups, lambda rows: 100 * float(right[rows].mean()))


def recalls(right: Array, labels: Array, classes: int) -> Array:
    """The share of each class that is right; NaN for a class with no sample."""
    counts = np.bincount(labels, minlength=classes)
    return np.bincount(labels, right, classes) / np.where(counts, counts, np.nan)
