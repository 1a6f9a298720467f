"""The report of an adaptation: the evidence, overlays before and after, and both domains in latent space."""

from collections.abc import Mapping, Sequence

import matplotlib
import numpy as np
from da_core.plots import SOURCE, TARGET, literal, panels
from da_core.report import Section
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from olva import evidence
from olva.evidence import Survey
from olva.model import Model
from olva.slices import Slices

SHOWN_SCANS, NAMED_STRUCTURES = 5, 10


def sections(surveys: Mapping[str, Survey], model: Model, target: Slices, ids: Sequence[str]) -> list[Section]:
    """`surveys` holds `before`, `after` or both."""
    meanings = {
        "source_dice": ("Dice on source training scans", f"a fall of at most {evidence.MOST_DICE_LOST:g}"),
        "source_plausibility": ("Plausibility on the source", ""),
        "target_plausibility": ("Plausibility on the target", f"a fall of at most {evidence.MOST_PLAUSIBILITY_LOST:g}"),
        "size_gap": ("Gap in structure size, as a log ratio", f"a rise of at most {evidence.MOST_SIZE_DRIFT:g}"),
    }
    table = [
        {
            "measure": meaning,
            **{when: s.figures[name] for when, s in surveys.items()},
            "the default recipe allows": rule,
        }
        for name, (meaning, rule) in meanings.items()
    ]
    hybrid = model.recipe.network.kind == "hybrid"
    reference = "the shape that the latent code alone draws" if hybrid else "the probabilities that it was cut from"
    found = [
        Section(
            "Evidence",
            f"Plausibility is the agreement, from 0 to 100, between a mask and {reference}. No target mask was read. "
            f"Figures come from up to {evidence.SCANS} scans of each domain.",
            table=table,
        ),
        Section(
            "Overlays",
            "Target scans from the least plausible to the most, each at a slice in the middle of its structures.",
            _overlays(surveys, list(model.structures), target, ids),
        ),
    ]
    if model.recipe.network.kind != "unet":
        text = "One point a slice, along the two widest directions of each model's codes. Overlap alone proves little."
        found.append(Section("Latent space", text, _latent_space(surveys)))
    return found


def _overlays(surveys: Mapping[str, Survey], names: Sequence[str], target: Slices, ids: Sequence[str]) -> Figure:
    last = list(surveys.values())[-1]
    ranks = np.unique(np.linspace(0, len(last.classes) - 1, SHOWN_SCANS).round()).astype(int)
    scans = np.argsort(last.plausibility)[ranks].tolist()
    figure, axes = panels(len(surveys), len(scans), 1.9, 2.3)
    colours = [matplotlib.color_sequences["tab10"][(index + 1) % 10] for index in range(len(names))]
    for column, scan in enumerate(scans):
        areas = (last.classes[scan].flatten(1) > 0).sum(1).numpy() + 1
        middle = int(np.searchsorted(areas.cumsum(), areas.sum() / 2))
        for row, (when, survey) in enumerate(surveys.items()):
            panel, classes = axes[row * len(scans) + column], survey.classes[scan][middle].numpy()
            panel.imshow(target.stack(scan).image[middle].numpy(), cmap="gray")
            for index in np.unique(classes[classes > 0]):
                panel.contour(classes == index, [0.5], colors=[colours[index - 1]], linewidths=1)
            panel.set_title(f"{literal(ids[scan])}\n{when}: plausibility {survey.plausibility[scan]:.0f}", fontsize=8)
            panel.set_axis_off()
    if len(names) <= NAMED_STRUCTURES:
        lines = [Line2D([], [], color=colour) for colour in colours]
        figure.legend(lines, map(literal, names), frameon=False, ncols=len(scans), loc="outside lower center")
    return figure


def _latent_space(surveys: Mapping[str, Survey]) -> Figure:
    figure, axes = panels(1, len(surveys), 4.4, 3.6)
    for panel, (when, survey) in zip(axes, surveys.items(), strict=True):
        codes = np.vstack([survey.source_codes, survey.target_codes])
        across, up = np.linalg.svd(codes - codes.mean(0), full_matrices=False)[2][:2]
        for label, rows, colour in (("source", survey.source_codes, SOURCE), ("target", survey.target_codes, TARGET)):
            panel.scatter(rows @ across, rows @ up, s=9, alpha=0.5, linewidths=0, color=colour, label=label)
        panel.set(title=when.capitalize(), xticks=[], yticks=[])
        panel.legend(frameon=False, markerscale=2)
    return figure
