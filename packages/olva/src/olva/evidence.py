"""What a model does on both domains, measured without target masks, and the verdict that follows."""

from dataclasses import dataclass

import numpy as np
import torch
from da_core.data import Array
from da_core.report import Verdict
from torch import Tensor

from olva.inference import answer
from olva.model import Model
from olva.slices import Slices

SCANS = 16
MOST_DICE_LOST, MOST_PLAUSIBILITY_LOST, MOST_SIZE_DRIFT = 5.0, 1.0, 0.2
WIDE_GAP, POOR_DICE, WRONG_SIZE = 15.0, 60.0, 0.7


@dataclass(frozen=True)
class Survey:
    """`size_gap` is the mean over structures of |log| of their usual area in the target over that in the source.

    `plausibility` and `classes` have one entry for each target scan that was looked at.
    """

    source_dice: float
    source_plausibility: float
    size_gap: float
    plausibility: list[float]
    classes: list[Tensor]
    source_codes: Array
    target_codes: Array

    @property
    def figures(self) -> dict[str, float]:
        return {
            "source_dice": round(self.source_dice, 2),
            "source_plausibility": round(self.source_plausibility, 2),
            "target_plausibility": round(float(np.mean(self.plausibility)), 2),
            "size_gap": round(self.size_gap, 3),
        }


def survey(model: Model, source: Slices, target: Slices) -> Survey:
    dice, at_home, true_areas, source_codes = [], [], [], []
    for scan in np.unique(np.linspace(0, len(source) - 1, SCANS).round()).astype(int).tolist():
        found, truth = answer(model, source.stack(scan)), source.classes(scan).long()
        classes = found.classes
        shared, ours, theirs = (_counts(marks, model.classes) for marks in (truth[classes == truth], classes, truth))
        dice += (200 * shared / (ours + theirs))[ours + theirs > 0].tolist()
        at_home.append(found.plausibility)
        true_areas.append(_areas(truth, model.classes))
        source_codes.append(found.codes)
    plausibility, masks, target_codes = [], [], []
    for scan in range(min(len(target), SCANS)):
        found = answer(model, target.stack(scan))
        plausibility.append(found.plausibility)
        masks.append(found.classes.byte())
        target_codes.append(found.codes)
    areas = [_areas(mask, model.classes) for mask in masks]
    ratios = (np.median(areas, 0) + 1) / (np.median(true_areas, 0) + 1)
    size_gap = np.mean([abs(np.log(ratios[index - 1])) for index in model.usual])
    codes = (torch.cat(rows).numpy() for rows in (source_codes, target_codes))
    return Survey(float(np.mean(dice or 0)), float(np.mean(at_home)), float(size_gap), plausibility, masks, *codes)


def objections(before: dict[str, float], after: dict[str, float]) -> list[str]:
    """The signs that adaptation did harm, from two surveys' figures."""
    checks = (
        ("source_dice", -1, MOST_DICE_LOST, "Dice on the source fell from {:.1f} to {:.1f}"),
        ("target_plausibility", -1, MOST_PLAUSIBILITY_LOST, "plausibility on the target fell from {:.1f} to {:.1f}"),
        ("size_gap", 1, MOST_SIZE_DRIFT, "the gap in structure size between the domains grew from {:.2f} to {:.2f}"),
    )
    return [
        text.format(before[name], after[name])
        for name, worse, allowed, text in checks
        if worse * (after[name] - before[name]) > allowed
    ]


def judge(before: Survey | None, after: Survey, guarded: bool) -> tuple[Verdict, str]:
    """Only a guarded recipe falls back to the source-only model; the others report the same signs."""
    old, new = before.figures if before else None, after.figures
    if old and (signs := ", and ".join(objections(old, new))):
        if guarded:
            return "unchanged", f"The source-only model is kept: with adaptation, {signs}.{cautions(old, old)}"
        return "adapted", f"This recipe does not fall back, although {signs}.{cautions(old, new)}"
    change = f"went from {old['target_plausibility']:.1f} to" if old else "is"
    return "adapted", (
        f"Plausibility on the target {change} {new['target_plausibility']:.1f}, and Dice on the source is "
        f"{new['source_dice']:.1f}.{cautions(old or new, new)}"
    )


def cautions(first: dict[str, float], final: dict[str, float]) -> str:
    """Reasons to doubt the model that the user gets, even where adaptation did it no harm."""
    doubts = {
        "the model fits even the source poorly": final["source_dice"] < POOR_DICE,
        "structures in the target are missing or far from their source size": final["size_gap"] > WRONG_SIZE,
        "masks started out far less plausible on the target than on the source": (
            first["source_plausibility"] - first["target_plausibility"] > WIDE_GAP
        ),
    }
    found = "; ".join(text for text, holds in doubts.items() if holds)
    return f" Do not trust these masks unchecked: {found}." if found else ""


def _counts(marks: Tensor, classes: int) -> Tensor:
    return torch.bincount(marks.flatten(), minlength=classes)[1:]


def _areas(marks: Tensor, classes: int) -> Array:
    """Each structure's pixels, per slice that shows any: scans differ in how far they reach."""
    return (_counts(marks, classes) / (marks.flatten(1).amax(1) > 0).sum().clamp(min=1)).numpy()
