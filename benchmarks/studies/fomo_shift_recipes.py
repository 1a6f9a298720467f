"""fomo-shift's recipes on nine real shifts, and on two controls where there is nothing to correct.

uv run python benchmarks/studies/fomo_shift_recipes.py DATA
"""

import sys
from itertools import permutations
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from da_core.data import Array
from da_core.data.samples import embedded, read_labelled
from da_core.models.encoder import Encoder
from da_core.models.logistic import fit_logistic
from fomo_shift import FomoShift
from fomo_shift.recipes import HeadSettings

RECIPES = ("default", "default without a head", "translation", "paper", "mean", "per-coordinate", "coral", "monge")


def load(folder: str) -> tuple[Array, Array]:
    data = read_labelled(Path(sys.argv[1], folder))
    order = np.random.default_rng(0).permutation(len(data))
    return embedded(data.inputs, Encoder(), "auto")[order], data.labels[order]


def gains(x: Array, y: Array, target: Array, truth: Array) -> list[float]:
    head, found = fit_logistic(x, y, y.max() + 1, HeadSettings().c), []
    for recipe in RECIPES:
        consulted = None if "without" in recipe else SimpleNamespace(predict_proba=head)
        moved = FomoShift(recipe.split()[0]).fit_transform(target, reference=x, head=consulted)
        found.append(100 * (np.mean(head(moved).argmax(1) == truth) - np.mean(head(target).argmax(1) == truth)))
    return found


pairs = list(permutations(("office31/amazon", "office31/dslr", "office31/webcam"), 2))
pairs += [("wbc/barcelona", f"wbc/{site}") for site in ("bccd", "jtsc", "cellavision")]
tasks = np.array([gains(*load(source), *load(target)) for source, target in pairs])

x, y = load("wbc/barcelona")
skewed = (y[500:] == y.max()) | (np.arange(500) % 8 == 0)  # all neutrophils, and an eighth of the rest
controls = [gains(x[:500], y[:500], x[500:][kept], y[500:][kept]) for kept in (slice(None), skewed)]

print("recipe | mean gain | worst task | no shift | class mix only")
for recipe, row in zip(RECIPES, np.column_stack([tasks.mean(0), tasks.min(0), *controls]), strict=True):
    print(recipe, *(f"{value:+.1f}" for value in row), sep=" | ")
