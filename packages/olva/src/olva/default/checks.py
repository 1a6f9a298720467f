"""What a model does on both domains, measured without target masks, and the checks that follow."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from da_core import Check
from da_core.data import Array
from torch import Tensor

from olva.model import Model
from olva.preprocessing.slices import Slices

SCANS = 16
WIDE_GAP, POOR_DICE, WRONG_SIZE = 15.0, 60.0, 0.7
LEAST_KEPT, MOST_GROWN = 0.92, 1.5
type Figures = dict[str, float]


@dataclass(frozen=True)
class Diagnosis:
    """`plausibility` and `classes` have one entry a target scan. `codes` are the source's, then the target's.

    `structures` has, for each usual one, its pixels in each of those scans, and its usual area there over the source's.
    """

    figures: Figures
    plausibility: list[float]
    classes: list[Tensor]
    codes: list[Array]
    structures: dict[str, tuple[Array, float]]


def diagnose(model: Model, source: Slices, target: Slices) -> Diagnosis:
    """`size_gap` is the mean over structures of |log| of their usual area in the target over that in the source."""
    home = np.unique(np.linspace(0, len(source) - 1, SCANS).round()).astype(int).tolist()
    ours, at_home, source_codes = _predicted(model, source, home)
    masks, plausibility, target_codes = _predicted(model, target, range(min(len(target), SCANS)))
    truths, usual = [source.classes(scan) for scan in home], np.subtract(model.usual, 1)
    found, true = (np.median([_areas(model, mask) for mask in domain], 0) + 1 for domain in (masks, truths))
    figures = {
        "source_dice": round(_dice(model, ours, truths), 2),
        "source_plausibility": round(float(np.mean(at_home)), 2),
        "target_plausibility": round(float(np.mean(plausibility)), 2),
        "size_gap": round(float(np.abs(np.log(found / true))[usual].mean()), 3),
    }
    counts, names = torch.stack([_counts(model, mask) for mask in masks]).numpy(), list(model.structures)
    structures = {names[index]: (counts[:, index], float(found[index] / true[index])) for index in usual}
    return Diagnosis(figures, plausibility, masks, [source_codes, target_codes], structures)


def checks(before: Figures, after: Figures) -> list[Check]:
    """The signs that adaptation did harm overall."""

    def check(name: str, meaning: str, **bound: float) -> Check:
        objection = f"{meaning} went from {before[name]:.3g} to {after[name]:.3g}."
        return Check(name, meaning, after[name], objection=objection, **bound)

    dice, plausibility, gap = (before[name] for name in ("source_dice", "target_plausibility", "size_gap"))
    return [
        check("source_dice", "Overlap with the source's true masks (Dice)", at_least=dice - 5),
        check("target_plausibility", "The plausibility of the target's masks", at_least=plausibility - 1),
        check("size_gap", "The gap in structure size between the domains (a log ratio)", at_most=gap + 0.2),
    ]


def structure_checks(before: Diagnosis, after: Diagnosis) -> Iterator[Check]:
    """A mean hides the loss of one structure. Each may shrink or grow freely only towards its size in the source."""
    for name, (first, relative) in before.structures.items():
        ratio = float(np.exp(np.log(np.clip((after.structures[name][0] + 1) / (first + 1), 1 / 3, 3)).mean()))
        yield Check(
            f"size of {name}",
            f"The size of structure {name} in the target's scans, over its size before adapting",
            ratio,
            at_least=LEAST_KEPT * min(1, 1 / relative),
            at_most=MOST_GROWN * max(1, 1 / relative),
            objection=f"Structure {name} went to {ratio:.0%} of its size in the target's scans.",
        )


def fit_check(before: Model, after: Model, slices: Slices, scans: Sequence[int]) -> Check:
    """A few masks are too few to hold any out, so this only shows that training worked."""
    truths = [slices.classes(scan) for scan in scans[:SCANS]]
    first, last = (_dice(model, _predicted(model, slices, scans[:SCANS])[0], truths) for model in (before, after))
    meaning = "Overlap with the masks that it learnt from (Dice), which overstates that on other scans"
    return Check("labelled_dice", meaning, last, at_least=first, objection="It fits the given masks worse than before.")


def cautions(first: Figures, final: Figures) -> list[str]:
    """Reasons to doubt the model that the user gets, even where adaptation did it no harm."""
    doubts = {
        "the model fits even the source poorly": final["source_dice"] < POOR_DICE,
        "structures in the target are missing or far from their source size": final["size_gap"] > WRONG_SIZE,
        "masks started out far less plausible on the target than on the source": (
            first["source_plausibility"] - first["target_plausibility"] > WIDE_GAP
        ),
    }
    found = "; ".join(text for text, holds in doubts.items() if holds)
    return [f"Do not trust these masks unchecked: {found}."] if found else []


def _predicted(model: Model, slices: Slices, scans: Sequence[int]) -> tuple[list[Tensor], list[float], Array]:
    predictions = (model.predict_slices(slices.stack(scan)) for scan in scans)
    masks, plausibility, codes = zip(*((p.classes, p.plausibility, p.codes) for p in predictions), strict=True)
    return list(masks), list(plausibility), torch.cat(codes).numpy()


def _dice(model: Model, masks: list[Tensor], truths: list[Tensor]) -> float:
    dice = []
    for mask, truth in zip(masks, truths, strict=True):
        shared, total = _counts(model, truth[mask == truth]), _counts(model, mask) + _counts(model, truth)
        dice += (200 * shared / total)[total > 0].tolist()
    return float(np.mean(dice or 0))


def _counts(model: Model, marks: Tensor) -> Tensor:
    return torch.bincount(marks.flatten(), minlength=model.classes)[1:]


def _areas(model: Model, marks: Tensor) -> Array:
    """Each structure's pixels, per slice that shows any: scans differ in how far they reach."""
    return (_counts(model, marks) / (marks.flatten(1).amax(1) > 0).sum().clamp(min=1)).numpy()
