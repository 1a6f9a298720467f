"""What the source decides before any training: the structures, the grid, and which structures are usual or solid."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from da_core import InputError
from da_core.console import progress

from olva.default.postprocessing import islands
from olva.io.bundles import channel_count
from olva.io.layouts import MaskedScans
from olva.io.nifti import Volume, labels_for
from olva.io.structures import covered, find_regions, find_structures, nnunet_labels, to_classes, values_in
from olva.model import Model
from olva.preprocessing.geometry import Axes, Window, bounds, choose_frame, choose_grid
from olva.preprocessing.intensities import channels_of, image_of
from olva.preprocessing.slices import Slices, Stack, stored
from olva.recipes import Recipe, Structures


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
        anchor = tuple(np.median(offsets, 0).tolist())
        self.grid = grid.model_copy(update={"anchor_mm": anchor, "channels": channel_count(scans[0].path)})
        rows = zip(scans, windows, progress(data.labels, "reading source"), strict=True)
        self.slices = resources.enter_context(stored(labelled_stack(*row, self.structures) for row in rows))

    def untrained(self, device: torch.device) -> Model:
        classes = range(1, len(self.structures) + 1)
        solid = solid_classes(self.slices, classes) if self.recipe.prune else []
        usual = usual_classes(self.slices, classes)
        model = Model.untrained(self.recipe, self.grid, self.structures, solid, usual, device)
        return replace(model, regions=find_regions(self.labels))


def labelled_stack(scan: Volume, window: Window, mask: Path, structures: Structures) -> Stack:
    classes = window.axes.turn(to_classes(labels_for(scan, mask), structures))
    return Stack(image_of(channels_of(scan, window.axes), window), window.gap, window.sample_classes(classes))


def drawn_stacks(model: Model, truth: MaskedScans) -> Iterator[Stack]:
    """Target scans with masks, each cut around its mask as a source scan is."""
    for file, path in zip(truth.inputs.items, truth.labels, strict=True):
        window = Window.centred(scan := model.opened(file), model.grid)
        mask = window.axes.turn(labels_for(scan, path))
        known = {value for values in model.structures.values() for value in values}
        if not model.recipe.structures and (unknown := values_in(mask, path, {}) - known):
            raise InputError(f"{path}: holds {min(unknown)}, but the source has only {sorted(known)}. Renumber it.")
        if (box := bounds(covered(mask, list(known)))).any():
            window = window.moved_to(box[1:].mean(1) * window.axes.spacing[1:] - model.grid.anchor_mm)
        yield labelled_stack(scan, window, path, model.structures)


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
