"""Segmentation as a da-core task: scans in, masks out, scored in 3-D."""

import shutil
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

import numpy as np
from da_core import AnyPath, InputError, Predictor, Scores
from da_core.data import Data
from da_core.data.arrays import is_path
from da_core.data.folders import find_files
from da_core.data.tables import write_table
from da_core.evaluation.task import Task
from da_core.labelling.sheets import Sheet
from da_core.storage.outputs import staged, vacant

from olva.io.arrays import labelled_arrays, unlabelled_arrays
from olva.io.bundles import Series, files_of
from olva.io.layouts import RANKING, MaskedScans, Scans, read_labelled, read_unlabelled
from olva.io.nifti import SUFFIXES, Volume, labels_for
from olva.io.structures import covered, find_regions, nnunet_labels, values_in
from olva.metrics import Match, match, summary
from olva.model import Masks, Model
from olva.rival import Recorded


@dataclass(frozen=True)
class Segmentation(Task):
    """`channels` is how many files make a scan, once a source or a model has told."""

    channels: int | None = None
    measure, cases, comparison = "Dice", 5, "olva.comparison:MaskComparison"

    def unlabelled(self, given: Data) -> Scans:
        return read_unlabelled(given, self.channels or 1) if is_path(given) else unlabelled_arrays(given)

    def labelled(self, given: Data, splits: Sequence[str]) -> MaskedScans:
        return read_labelled(given, splits, self.channels) if is_path(given) else labelled_arrays(given)

    def vacant(self, out: AnyPath, overwrite: bool, data: Scans) -> Path:
        """Even `overwrite` replaces only earlier predictions, never a folder of scans or of drawn masks."""
        out = vacant(out, overwrite, *data.items)
        if out.name.lower().endswith(SUFFIXES):
            raise InputError(f"{out}: --out names a folder, in which each mask gets its scan's name.")
        if out.is_file() or (out.is_dir() and any(out.iterdir()) and not (out / RANKING).exists()):
            raise InputError(f"{out} exists and is not a folder of predictions. Choose another --out.")
        if stale := set(find_files(out, SUFFIXES)) - {out / name for name in data.ids}:
            raise InputError(f"{min(stale)}: is another scan's mask, and would pass for a new one. Use another --out.")
        return out

    def write(self, answers: Masks, data: Scans, out: Path) -> None:
        with staged(out) as folder:
            ranking = []
            for name, mask in zip(data.ids, answers, strict=True):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                mask.image.to_filename(folder / name)
                ranking.append((name, round(mask.plausibility, 1)))
            write_table(folder / RANKING, ["id", "plausibility"], sorted(ranking, key=lambda row: row[1]))

    def write_sheet(self, cases: Scans, picked_for: str, out: Path) -> None:
        with staged(out) as folder:
            (folder / "labels").mkdir(parents=True)
            for name, scan in zip(cases.ids, cases.items, strict=True):
                place = folder / "images" / name
                place = place.with_suffix("").with_suffix("") if isinstance(scan, Series) else place.parent
                place.mkdir(parents=True, exist_ok=True)
                for file in files_of(scan):
                    shutil.copyfile(file, place / file.name)

    def read_sheet(self, given: Sequence[Data], target: Scans) -> Sheet:
        """Each mask is read once now, so that a faulty one is refused before any training."""
        sheet = super().read_sheet(given, target)
        for scan, mask in zip(sheet.truth.inputs.items, sheet.truth.labels, strict=True):
            labels_for(Volume.open(scan), mask)
        return sheet

    def recorded(self, path: Path, target: Scans, model: Predictor) -> Recorded:
        assert isinstance(model, Model)
        return Recorded.read(path, target, model)

    def score(self, answers: Masks, truth: MaskedScans, table: Path | None = None) -> Scores:
        """Unless the user chose the structures, a value that the model never learnt counts as a missed one."""
        model, labels = answers.model, nnunet_labels(truth.inputs.origin)
        named, scans, rows = find_regions(labels) or model.regions or model.structures, list[dict[str, Match]](), []
        known = [value for group in model.structures.values() for value in group]
        for name, scan, path, mask in zip(truth.inputs.ids, answers.scans, truth.labels, answers, strict=True):
            ours, theirs = np.reshape(mask.image.dataobj, scan.shape), labels_for(scan, path)
            values = values_in(theirs, path, labels)
            if values and values.isdisjoint(known) and not model.recipe.structures:
                raise InputError(f"{path}: holds {sorted(values)}, but the model has {known}. Renumber the masks.")
            unknown = {str(value): [value] for value in sorted(values.difference(known, *named.values()))}
            scans.append(matches := {})
            for structure, group in (model.recipe.structures or named | unknown).items():
                if found := match(covered(ours, group), covered(theirs, group), scan.affine):
                    matches[structure] = found
                    rows.append((name, structure, *astuple(found), mask.plausibility))
        if not rows:
            raise InputError(f"{truth.inputs.origin}: its masks and the model's are all empty, so nothing is scored.")
        if table:
            with staged(table) as scratch:
                write_table(scratch, ["id", "structure", "dice", "assd_mm", "hd95_mm", "plausibility"], rows)
        return summary(scans)
