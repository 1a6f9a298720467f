"""The work of `pick` and `verify`: which labels to ask for, which may count, and what to keep in the end."""

import pkgutil
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from da_core.console import notes
from da_core.data import Data, Unlabelled
from da_core.data.arrays import is_path
from da_core.data.samples import digests
from da_core.errors import InputError, existing
from da_core.labelling.comparison import Comparison
from da_core.labelling.sheets import Sheet
from da_core.method import Method
from da_core.models.predictor import Predictor
from da_core.report import ADAPTATION_PAGE, Report, about, read_report
from da_core.storage.cache import fingerprint
from da_core.storage.model_folder import own_files
from da_core.storage.outputs import staged
from da_core.storage.predictors import opened, saving, source_model_of, with_source
from da_core.verdict import SOURCE_MODEL, Verification


def read_sheet(method: Method[Any], labels: Any, target: Unlabelled[Any]) -> Sheet | None:
    """`labels` is one round's, or a list of rounds."""
    return None if labels is None else method.task.read_sheet(labels if isinstance(labels, list) else [labels], target)


class Trial:
    """A model and its rival on a target, with the labels so far."""

    def __init__(
        self, method: Method[Any], model: Any, target: Data, labels: Any, against: Any, rivalled: bool = True
    ) -> None:
        self.method, self.given = method, {"model": model, "target": target, "labels": labels, "against": against}
        method.meet(model)
        self.target = method.task.unlabelled(target)
        sheet, self.model = read_sheet(method, labels, self.target), opened(method, model)
        self.sheet = sheet and method.task.sheet_for(self.model, sheet)
        self.recorded = is_path(against) and not (existing(against) / "model.json").is_file()
        if not rivalled:
            self.rival = self.model
        elif self.recorded:
            self.rival = method.task.recorded(Path(against), self.target, self.model)
        else:
            self.rival = source_model_of(method, self.model, model) if against is None else opened(method, against)
        self.learned = np.zeros(len(self.target), bool)
        if learned := self.model.history.learned | self.rival.history.learned:
            self.learned = np.array([digest in learned for digest in digests(self.target)])
        if self.learned.all():
            raise InputError(f"{self.target.origin}: the model has learned the labels of all of it. Give new data.")

    def picked(self, count: int, purpose: str) -> Unlabelled[Any]:
        """In random order, so that a sheet which is filled only in part is still a fair sample."""
        if count < 1 or purpose not in ("verify", "learn"):
            raise InputError("--count must be at least 1, and --purpose must be verify or learn.")
        if len(set(self.target.ids)) < len(self.target):
            raise InputError(
                f"{self.target.origin}: its ids repeat, so a sheet could not name a case. Give each its own."
            )
        comparison, random = self._comparison(), np.random.default_rng(self.method.options.seed)
        if not len(comparison.unlabelled(self.sheet)):
            raise InputError(f"{self.target.origin}: every case has a label already. Run `verify`.")
        rows = (comparison.to_verify if purpose == "verify" else comparison.to_learn)(count, self.sheet, random)
        if self.rival is self.model and purpose == "verify":
            notes.info("The model was not adapted, so there is no gain to verify. Labels will tell its score here.")
        return self.target.take(random.permutation(rows))

    def mark(self, purpose: str) -> str:
        """Cases that were picked to verify are a fair sample only for these two models on this target."""
        if purpose == "learn":
            return purpose
        return f"verify {fingerprint(_identity(self.model), _identity(self.rival), sorted(self.target.ids))[:6]}"

    def verified(self) -> Verification:
        assert self.sheet  # `verify` requires labels
        if (learned := self.learned[self.sheet.rows]).all():
            raise InputError("The model has learned from these labels, so they cannot verify it. `pick` new cases.")
        sheet, remarks = self.sheet.where(~learned), []
        fair = np.isin(sheet.picked_for, ["", self.mark("verify")] if any(sheet.picked_for) else [""])
        if self.rival is self.model:
            remarks.append("The model was not adapted, so there is no gain to measure.")
        if self.learned.any():
            remarks.append(f"The {self.learned.sum()} cases whose labels the model has learned are left out.")
        if not fair.all():
            remarks.append(
                f"{np.sum(~fair)} cases were picked to learn from, or for another model or target. "
                "They count for themselves, but stand for no others."
            )
        found, against = self._comparison().verified(sheet, fair), self.given["against"]
        rival = found.rival if against is None else str(against) if is_path(against) else "the other model"
        return replace(found, rival=rival, remarks=[*found.remarks, *remarks])

    def write(self, found: Verification, out: Path) -> None:
        """The model with the higher estimate, and the report. Of a rival's mere predictions, only the report."""
        given, against, name, lost = self.given["model"], self.given["against"], self.method.name, found.gain < 0
        # A rival folder that wins brings its own record along.
        kept, origin = (self.rival, against) if lost else (self.model, given)
        folder = _reported(origin) or _reported(given)
        earlier = read_report(folder) if folder else Report("unchanged", "The model was not changed.")
        told = about(name, earlier.about.get("recipe"), **self.given | {"model": None, "out": out, "tested": given})
        told = {**earlier.about, **told, **self.method.repeated, "figures": ADAPTATION_PAGE if folder else ""}
        report = replace(earlier, about=told, verification=found, curves={})
        if lost:
            report = replace(report, reason=f"The labels favour {found.rival}, which is kept.")
            report = report if _reported(origin) else replace(report, verdict="unchanged", chosen=SOURCE_MODEL)
        if lost and self.recorded:
            notes.warning("%s holds only the report: keep using the model that made %s.", out, found.rival)
            writing = staged(out, obsolete=[*own_files(out), "model.json", "weights.safetensors"])
        else:
            writing = saving(name, with_source(self.method, kept, origin), out, report)
        with writing as new:
            if not new.exists():
                new.mkdir()
                report.write(new, name)
            # The findings of `adapt`. Its own report, with the figures, gets another name.
            for file in (folder / own for own in own_files(folder)) if folder else ():
                copy = new / (ADAPTATION_PAGE if file.name == "report.html" and not earlier.verification else file.name)
                if (
                    file.is_file()
                    and not copy.exists()
                    and (folder == _reported(origin) or copy.name == ADAPTATION_PAGE)
                ):
                    shutil.copy(file, copy)

    def _comparison(self) -> Comparison:
        task, device = self.method.task, self.method.options.device
        kind = pkgutil.resolve_name(task.comparison)
        return kind(task, self.model, self.rival, self.target, np.flatnonzero(~self.learned), device)


def _reported(model: Any) -> Path | None:
    return Path(model) if is_path(model) and Path(model, "report.json").is_file() else None


def _identity(model: Predictor) -> object:
    details, weights = model.state()
    return {name: np.asarray(values) for name, values in weights.items()} or details
