"""What the source decides before any training: the grid, and which structures are usual or solid."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from da_core.console import progress
from da_core.data import Array

from olva.geometry import Axes, Grid, Window, bounds, choose_frame, choose_grid
from olva.inference import islands
from olva.intensities import normalised, tissue_range
from olva.layouts import MaskedScans
from olva.nifti import Volume, labels_for
from olva.recipes import Slicing, Structures
from olva.slices import Slices, Stack
from olva.structures import to_classes


def fit_grid(source: MaskedScans, structures: Structures, slicing: Slicing) -> Grid:
    scans = [Volume.open(path) for path in source.inputs.items]
    frame = choose_frame(scans, slicing.plane)
    axes = [Axes.of(scan, frame) for scan in scans]
    boxes = [
        _box(turned.turn(to_classes(labels_for(scan, path), structures)), turned)
        for scan, turned, path in zip(scans, axes, source.labels, strict=True)
    ]
    grid = choose_grid(axes, float(np.ptp(boxes, axis=2).max()), frame, slicing)
    offsets = [
        box.mean(1) - Window.centred(scan, grid).moved_to(box.mean(1)).centre
        for scan, box in zip(scans, boxes, strict=True)
        if box.any()
    ]
    return grid.model_copy(update={"anchor_mm": tuple(np.median(offsets, 0).tolist())})


def source_stacks(source: MaskedScans, structures: Structures, grid: Grid) -> Iterator[Stack]:
    """A scan wider than the window is cut around its mask."""
    for path, mask in progress(zip(source.inputs.items, source.labels, strict=True), "reading source", len(source)):
        window = Window.centred(scan := Volume.open(path), grid)
        classes = window.axes.turn(to_classes(labels_for(scan, mask), structures))
        if (box := _box(classes, window.axes)).any():
            window = window.moved_to(box.mean(1))
        image = normalised(window.axes.turn(tissue_range(scan.intensities())), window)
        yield Stack(image, window.gap, window.sample_classes(classes))


def solid_classes(source: Slices, classes: int) -> list[int]:
    """Those that pruning would leave all but whole in every scan. Lesions and other scattered things are not."""
    solid = list(range(1, classes))
    for scan in range(len(source)):
        marks = source.classes(scan).numpy()
        solid = [index for index in solid if islands(marks == index).sum() <= 0.02 * (marks == index).sum()]
    return solid


def usual_classes(source: Slices, classes: int) -> list[int]:
    """Those that most scans have, so that a mask without one is suspect. All of them, if none is that common."""
    scans = Counter(index for scan in range(len(source)) for index in source.classes(scan).unique().tolist())
    return [index for index in range(1, classes) if scans[index] > len(source) / 2] or list(range(1, classes))


def _box(classes: Array, axes: Axes) -> Array:
    """Where the structures start and end along rows and columns, in millimetres."""
    return bounds(classes)[1:] * axes.spacing[1:, None]
