"""The model's own masks of the target, as far as they can be trusted.

In a new modality a model is unsure of much of a structure. Taking the likeliest class calls all that background, and
learning it erodes the structure round by round. Ignoring it all lets the structure grow unchecked.
"""

import torch
from torch import Tensor

from olva.default.postprocessing import islands
from olva.default.translation import palette
from olva.model import Model
from olva.preprocessing.slices import Slices, Stack, balanced

UNKNOWN, FAINT, MOST_SHIFT = -1, 0.02, 4
# A round's share of the data is bounded, so that its time and memory are too.
SCANS, SLICES = 64, 1024


def trusted_classes(model: Model, stack: Stack, doubt: float) -> Tensor:
    """Each structure gets as many voxels as its probabilities add up to. Those near its threshold are unknown.

    `doubt` is the factor, either way, within which odds count as near.
    """
    classes, odds = model.predict_slices(stack, views=True).contenders
    for index in range(1, model.classes):
        odds[classes == index] /= _threshold(odds[classes == index])
    classes[odds < 1] = 0
    stray = torch.zeros_like(classes, dtype=torch.bool)
    for index in model.solid:
        stray |= torch.from_numpy(islands((classes == index).numpy()))
    return classes.masked_fill((odds > 1 / doubt) & (odds < doubt), UNKNOWN).masked_fill(stray, 0)


def _threshold(odds: Tensor) -> float:
    """The odds above which lie as many voxels as are expected. For a model that is sure, it is 1."""
    odds = odds[odds > FAINT]
    expected = int((odds / (1 + odds)).sum())
    return float(odds.kthvalue(len(odds) - expected + 1).values.clamp(1 / MOST_SHIFT, MOST_SHIFT)) if expected else 1


class PseudoLabels:
    """One round's target slices with their classes, and a palette for each of its scans.

    The scans in `drawn` have true masks. They get half of the slices, or all if there are no others.
    """

    def __init__(self, target: Slices, drawn: set[int]) -> None:
        self.target, self.drawn = target, drawn

    def renew(self, model: Model, doubt: float) -> None:
        order, rows, masks, palettes = torch.randperm(len(self.target)).tolist(), [], [], []
        for known in (False, True):
            scans = [scan for scan in order if (scan in self.drawn) == known][:SCANS]
            for scan in scans:
                stack = self.target.stack(scan)
                classes = self.target.classes(scan).short() if known else trusted_classes(model, stack, doubt)
                weights = balanced(classes.flatten(1).amax(1) > 0)
                picked = torch.multinomial(weights, SLICES // len(scans), replacement=True)
                rows.append(self.target.rows_of(scan)[picked])
                masks.append(classes[picked])
                palettes.append(palette(stack.image, classes, model.classes))
        self.rows, self.classes, self.palettes = torch.cat(rows), torch.cat(masks), torch.stack(palettes)

    def state_dict(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        vars(self).update(state)
