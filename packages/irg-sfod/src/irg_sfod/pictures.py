"""The report's pictures: boxes before and after, and the relation matrix before and after the graph."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from da_core.data.images import open_image
from da_core.plots import literal, panels
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from matplotlib.typing import ColorType

from irg_sfod.boxes import Detections
from irg_sfod.detector import Detector
from irg_sfod.losses import rescaled_rows
from irg_sfod.networks import RelationGraph
from irg_sfod.readers.records import upright_size

SHOWN_IMAGES, SHOWN_SCORE, SHOWN_PROPOSALS, THUMBNAIL = 4, 0.5, 64, 400


def boxes_figure(files: Sequence[Path], rows: Mapping[str, Sequence[Detections]], classes: Sequence[str]) -> Figure:
    """The first few images, once for each row of detections."""
    files = files[:SHOWN_IMAGES]
    figure, axes = panels(len(rows), len(files), 2.3, 2.4)
    colours: dict[int, ColorType] = {}
    for column, file in enumerate(files):
        image, (width, height) = open_image(file, at_least=THUMBNAIL), upright_size(file)
        image.thumbnail((THUMBNAIL, THUMBNAIL))
        for panel, (title, detections) in zip(axes[column :: len(files)], rows.items(), strict=True):
            panel.imshow(np.asarray(image), extent=(0, width, height, 0))
            found = detections[column][detections[column].scores >= SHOWN_SCORE]
            for (x0, y0, x1, y1), label in zip(found.corners, found.labels.tolist(), strict=True):
                colour = colours.setdefault(label, colormaps["tab10"](len(colours) % 10))
                panel.add_patch(Rectangle((x0, y0), x1 - x0, y1 - y0, fill=False, edgecolor=colour, linewidth=1.5))
            panel.set(xticks=[], yticks=[], ylabel="" if column else title, frame_on=False)
    if colours:
        handles = [Patch(color=colour) for colour in colours.values()]
        names = [literal(classes[label]) for label in colours]
        figure.legend(handles, names, loc="outside lower center", ncols=6, frameon=False)
    return figure


@torch.no_grad()
def relations_figure(detector: Detector, graph: RelationGraph, file: Path) -> Figure | None:
    """R of the best proposals' features before and after the graph, sorted by class; none without proposals."""
    features = detector.look([detector.read(file)])[0].regions[:SHOWN_PROPOSALS]
    if not len(features):
        return None
    labels, order = detector.classifier(features).argmax(1).sort(stable=True)
    before = graph.relations(features[order])
    after = graph.relations(graph(features[order], before))
    present, counts = labels.cpu().unique(return_counts=True)
    names = [literal([*detector.classes, "background"][label]) for label in present]
    figure, axes = panels(1, 2, 4.2, 3.6)
    for panel, title, relations in zip(axes, ("before the graph", "after the graph"), (before, after), strict=True):
        shading = panel.imshow(rescaled_rows(relations).numpy(force=True), vmin=0, vmax=1)
        panel.set_yticks((counts.cumsum(0) - (counts + 1) / 2).tolist(), names)
        panel.set(title=title, xticks=[])
    figure.colorbar(shading, ax=axes, shrink=0.8)
    return figure
