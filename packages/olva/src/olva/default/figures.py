"""The report's pictures: overlays before and after, and both domains in latent space."""

from collections.abc import Iterator, Mapping, Sequence

import matplotlib
import numpy as np
from da_core.plots import SOURCE, TARGET, literal, panels
from da_core.report import Section
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from olva.default.checks import Diagnosis
from olva.model import Model
from olva.preprocessing.slices import Slices

SHOWN_SCANS, NAMED_STRUCTURES = 5, 10


def sections(diagnoses: Mapping[str, Diagnosis], model: Model, target: Slices, ids: Sequence[str]) -> Iterator[Section]:
    """`diagnoses` holds `before`, and `after` if the recipe adapts."""
    hybrid = model.recipe.network.kind == "hybrid"
    reference = "the shape that the latent code alone draws" if hybrid else "the probabilities that it was cut from"
    text = (
        "Target scans from the least plausible to the most; outlines should follow the anatomy. "
        f"Plausibility is the agreement, from 0 to 100, between a mask and {reference}."
    )
    yield Section("Overlays", text, _overlays(diagnoses, list(model.structures), target, ids))
    if model.recipe.network.kind != "unet":
        text = "One point a slice, along the two widest directions of each model's codes. Overlap alone proves little."
        yield Section("Latent space", text, _latent_space(diagnoses))


def _overlays(diagnoses: Mapping[str, Diagnosis], names: Sequence[str], target: Slices, ids: Sequence[str]) -> Figure:
    last = list(diagnoses.values())[-1]
    ranks = np.unique(np.linspace(0, len(last.classes) - 1, SHOWN_SCANS).round()).astype(int)
    scans = np.argsort(last.plausibility)[ranks].tolist()
    figure, axes = panels(len(diagnoses), len(scans), 1.9, 2.3)
    colours = [matplotlib.color_sequences["tab10"][(index + 1) % 10] for index in range(len(names))]
    for column, scan in enumerate(scans):
        areas = (last.classes[scan].flatten(1) > 0).sum(1).numpy() + 1
        middle = int(np.searchsorted(areas.cumsum(), areas.sum() / 2))
        for row, (when, found) in enumerate(diagnoses.items()):
            panel, classes = axes[row * len(scans) + column], found.classes[scan][middle].numpy()
            panel.imshow(target.stack(scan).image[middle, 0].numpy(), cmap="gray")
            for index in np.unique(classes[classes > 0]):
                panel.contour(classes == index, [0.5], colors=[colours[index - 1]], linewidths=1)
            panel.set_title(f"{literal(ids[scan])}\n{when}: plausibility {found.plausibility[scan]:.0f}", fontsize=8)
            panel.set_axis_off()
    if len(names) <= NAMED_STRUCTURES:
        lines = [Line2D([], [], color=colour) for colour in colours]
        figure.legend(lines, map(literal, names), frameon=False, ncols=len(scans), loc="outside lower center")
    return figure


def _latent_space(diagnoses: Mapping[str, Diagnosis]) -> Figure:
    figure, axes = panels(1, len(diagnoses), 4.4, 3.6)
    for panel, (when, found) in zip(axes, diagnoses.items(), strict=True):
        codes = np.vstack(found.codes)
        across, up = np.linalg.svd(codes - codes.mean(0), full_matrices=False)[2][:2]
        for label, rows, colour in zip(("source", "target"), found.codes, (SOURCE, TARGET), strict=True):
            panel.scatter(rows @ across, rows @ up, s=9, alpha=0.5, linewidths=0, color=colour, label=label)
        panel.set(title=when.capitalize(), xticks=[], yticks=[])
        panel.legend(frameon=False, markerscale=2)
    return figure
