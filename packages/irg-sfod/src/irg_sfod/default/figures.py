"""The report's findings. Pictures are PNG bytes, since the caller may have another version of matplotlib."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from da_core import Section
from da_core.data.images import open_image, upright_size
from da_core.plots import literal, panels, png
from da_core.report import Findings
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from matplotlib.typing import ColorType

from irg_sfod.default.checks import AGREEMENT, Agreement
from irg_sfod.faster_rcnn.detector import Detector
from irg_sfod.paper.losses import rescaled_rows
from irg_sfod.paper.networks import RelationGraph

SHOWN_IMAGES, SHOWN_SCORE, SHOWN_PROPOSALS, THUMBNAIL = 4, 0.5, 64, 400
# In points. A phone shows the figures at a third of their width.
LETTERS = 17


def findings(measured: Mapping[str, Agreement], files: Sequence[Path], classes: Sequence[str]) -> Findings:
    table = [
        {
            "class": name,
            "detector": detector,
            "detections per image": float(agreement.expected[label] / len(files)),
            "share of all": float(agreement.mix[label]),
            "agreement": float(agreement.by_class[label]),
        }
        for label, name in enumerate(classes)
        if any(agreement.expected[label] for agreement in measured.values())
        for detector, agreement in measured.items()
    ]
    boxes = f"Target images drawn at random, with the detections that score {SHOWN_SCORE} or more."
    counts = f"Detections count by their scores. Agreement is {AGREEMENT}: it cannot show a steady mistake."
    picture = Section("Boxes before and after", boxes, png(_boxes(files, measured, classes)))
    narrow = [{heading: cell for heading, cell in row.items() if heading != "share of all"} for row in table]
    return Findings({"images": len(files), "classes": table}, [picture, Section("By class", counts, table=narrow)])


def _boxes(files: Sequence[Path], rows: Mapping[str, Agreement], classes: Sequence[str]) -> Figure:
    """The first few images, once for each detector."""
    files = files[:SHOWN_IMAGES]
    figure, axes = panels(len(rows), len(files), 2.3, 2.4)
    colours: dict[int, ColorType] = {}
    for column, file in enumerate(files):
        image, (width, height) = open_image(file, at_least=THUMBNAIL), upright_size(file)
        image.thumbnail((THUMBNAIL, THUMBNAIL))
        for panel, (title, row) in zip(axes[column :: len(files)], rows.items(), strict=True):
            panel.imshow(np.asarray(image), extent=(0, width, height, 0))
            found = row.found[column][row.found[column].scores >= SHOWN_SCORE]
            for (x0, y0, x1, y1), label in zip(found.corners, found.labels.tolist(), strict=True):
                colour = colours.setdefault(label, colormaps["tab10"](len(colours) % 10))
                panel.add_patch(Rectangle((x0, y0), x1 - x0, y1 - y0, fill=False, edgecolor=colour, linewidth=1.5))
            panel.set(xticks=[], yticks=[], frame_on=False)
            panel.set_ylabel("" if column else title, size=LETTERS)
    if colours:
        handles = [Patch(color=colour) for colour in colours.values()]
        names = [literal(classes[label]) for label in colours]
        figure.legend(handles, names, loc="outside lower center", ncols=3, frameon=False, fontsize=LETTERS)
    return figure


@torch.no_grad()
def relations(detector: Detector, graph: RelationGraph, file: Path) -> list[Section]:
    features = detector.run([detector.read(file)])[0].regions[:SHOWN_PROPOSALS]
    if not len(features):
        return []
    labels, order = detector.classifier(features).argmax(1).sort(stable=True)
    before = graph.relations(features[order])
    after = graph.relations(graph(features[order], before))
    present, counts = labels.cpu().unique(return_counts=True)
    names = [literal([*detector.classes, "background"][label]) for label in present]
    figure, axes = panels(1, 2, 4.2, 3.6)
    for panel, title, matrix in zip(axes, ("before the graph", "after the graph"), (before, after), strict=True):
        shading = panel.imshow(rescaled_rows(matrix).numpy(force=True), vmin=0, vmax=1)
        panel.set_yticks((counts.cumsum(0) - (counts + 1) / 2).tolist(), names, size=LETTERS)
        panel.set_xticks([])
        panel.set_title(title, size=LETTERS)
        panel.label_outer()
    figure.colorbar(shading, ax=axes, shrink=0.8)
    text = (
        "How the graph relates the taught detector's best proposals in the first image above. Proposals are sorted "
        "by class, and each row runs from 0 to 1. Blocks on the diagonal mean that it groups them by class, and "
        "vertical stripes that it has learnt no grouping, which is usual after a short run."
    )
    return [Section("Relations before and after the graph", text, png(figure))]
