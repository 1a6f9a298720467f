"""Segmentation as a da-core task: scans in, masks out, scored in 3-D."""

from collections.abc import Sequence
from dataclasses import astuple
from pathlib import Path

import numpy as np
from da_core import AnyPath, InputError, Scores
from da_core.data import Data
from da_core.data.arrays import is_path
from da_core.data.folders import find_files
from da_core.data.tables import write_table
from da_core.evaluation.task import Task
from da_core.storage.outputs import staged, vacant

from olva.io.arrays import labelled_arrays, unlabelled_arrays
from olva.io.layouts import RANKING, MaskedScans, Scans, read_labelled, read_unlabelled
from olva.io.nifti import SUFFIXES, labels_for
from olva.io.structures import covered, find_regions, nnunet_labels, values_in
from olva.metrics import Match, match, summary
from olva.model import Masks


class Segmentation(Task):
    def unlabelled(self, given: Data) -> Scans:
        return read_unlabelled(given) if is_path(given) else unlabelled_arrays(given)

    def labelled(self, given: Data, splits: Sequence[str]) -> MaskedScans:
        return read_labelled(given, splits) if is_path(given) else labelled_arrays(given)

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
