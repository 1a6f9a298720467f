"""What the source decides before any training: the structures, the grid, and which structures are usual or solid."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import torch
from da_core.console import progress

from olva.default.postprocessing import islands
from olva.io.layouts import MaskedScans
from olva.io.nifti import Volume, labels_for
from olva.io.structures import covered, find_regions, find_structures, nnunet_labels, to_classes, values_in
from olva.model import Model
from olva.preprocessing.geometry import Axes, Window, bounds, choose_frame, choose_grid
from olva.preprocessing.intensities import normalised, tissue_range
from olva.preprocessing.slices import Slices, Stack, stored
from olva.recipes import Recipe


class Source:
    """Scans with masks on a grid that suits them. A scan wider than the window is cut around its mask."""

    def __init__(self, data: MaskedScans, recipe: Recipe, resources: ExitStack) -> None:
        self.data, self.recipe, self.labels = data, recipe, nnunet_labels(data.inputs.origin)
        scans = [Volume.open(path) for path in data.inputs.items]
        frame, wanted = choose_frame(scans, recipe.slicing.plane), sum(recipe.structures.values(), list[int]())
        axes, values, boxes = [Axes.of(scan, frame) for scan in scans], set(), []
        for scan, turned, path in zip(scans, axes, data.labels, strict=True):
            mask = turned.turn(labels_for(scan, path))
            values |= values_in(mask, path, {} if wanted else self.labels)
            boxes.append(bounds(covered(mask, wanted) if wanted else mask)[1:] * turned.spacing[1:, None])
        self.structures = find_structures(values, recipe.structures, self.labels, data.inputs.origin)
        grid = choose_grid(axes, float(np.ptp(boxes, axis=2).max()), frame, recipe.slicing)
        windows, offsets = [Window.centred(scan, grid) for scan in scans], []
        for row, box in enumerate(boxes):
            if box.any():
                windows[row] = windows[row].moved_to(box.mean(1))
                offsets.append(box.mean(1) - windows[row].centre)
        self.grid = grid.model_copy(update={"anchor_mm": tuple(np.median(offsets, 0).tolist())})
        self.slices = resources.enter_context(stored(self._stacks(scans, windows)))

    def untrained(self, device: torch.device) -> Model:
        classes = range(1, len(self.structures) + 1)
        solid = solid_classes(self.slices, classes) if self.recipe.prune else []
        usual = usual_classes(self.slices, classes)
        model = Model.untrained(self.recipe, self.grid, self.structures, solid, usual, device)
        return replace(model, regions=find_regions(self.labels))

    def _stacks(self, scans: list[Volume], windows: list[Window]) -> Iterator[Stack]:
        for scan, window, mask in zip(scans, windows, progress(self.data.labels, "reading source"), strict=True):
            classes = window.axes.turn(to_classes(labels_for(scan, mask), self.structures))
            image = normalised(window.axes.turn(tissue_range(scan.intensities())), window)
            yield Stack(image, window.gap, window.sample_classes(classes))


def solid_classes(source: Slices, classes: range) -> list[int]:
    """Those that pruning would leave all but whole in every scan. Lesions and other scattered things are not."""
    solid = list(classes)
    for scan in range(len(source)):
        marks = source.classes(scan).numpy()
        solid = [index for index in solid if islands(marks == index).sum() <= 0.02 * (marks == index).sum()]
    return solid


def usual_classes(source: Slices, classes: range) -> list[int]:
    """Those that most scans have, so that a mask without one is suspect. All of them, if none is that common."""
    present = [index for scan in range(len(source)) for index in source.classes(scan).unique().tolist()]
    return [index for index in classes if present.count(index) > len(source) / 2] or list(classes)
