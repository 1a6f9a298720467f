"""Between a scan's own voxels and the stack of square slices that a network sees. Axes are slice, row, column."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import torch
from da_core import InputError
from da_core.data import Array
from da_core.settings import Settings
from nibabel.orientations import apply_orientation
from pydantic import PositiveFloat, PositiveInt
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from olva.io.nifti import Volume
from olva.recipes import Slicing

Direction = tuple[float, float, float]
# Slice, row and column directions in RAS+, chosen so that pictures come out as radiologists view them.
PLANES = {
    "axial": np.array([[0, 0, 1], [0, -1, 0], [-1, 0, 0]]),
    "coronal": np.array([[0, 1, 0], [0, 0, -1], [-1, 0, 0]]),
    "sagittal": np.array([[1, 0, 0], [0, 0, -1], [0, -1, 0]]),
}
SLACK = 1.1
"""A scan up to this many windows wide is shrunk to fit one, by less than augmentation does."""
MOST_ZOOM = 10
# A scan turned by exactly 45° is as near to one axis as to another; its storage order must not be what decides.
_TIE_BREAK = 1e-4 * np.sqrt([[2, 3, 5], [7, 11, 13], [17, 19, 23]])


class Grid(Settings):
    """What a model looks at: the directions of its axes, a window of `size` pixels, and neighbours `gap_mm` away.

    `anchor_mm` is where the anatomy usually lies, measured from the window's centre, and `reach_mm` the length of
    the longest source scan.
    """

    frame: tuple[Direction, Direction, Direction]
    size: PositiveInt
    window_mm: PositiveFloat
    gap_mm: PositiveFloat
    anchor_mm: tuple[float, float] = (0, 0)
    reach_mm: PositiveFloat | None = None
    channels: PositiveInt = 1

    @property
    def pixel_mm(self) -> float:
        return self.window_mm / self.size


@dataclass(frozen=True)
class Axes:
    """A scan's axes, reordered and flipped to lie as near as they can to a frame. No voxel is interpolated."""

    order: Array
    signs: Array
    shape: Array
    spacing: Array
    directions: Array

    @classmethod
    def of(cls, scan: Volume, frame: Array | Sequence[Direction]) -> "Axes":
        directions = (scan.affine[:3, :3] / scan.spacing).T
        cosines = (np.asarray(frame) + _TIE_BREAK) @ directions.T
        _, order = linear_sum_assignment(np.abs(cosines), maximize=True)
        signs = np.where(cosines[range(3), order] < 0, -1, 1)
        # Headers hold float32, so the same scan stored another way differs in the last digits.
        spacing = np.array([float(f"{step:.5g}") for step in scan.spacing[order]])
        return cls(order, signs, np.array(scan.shape)[order], spacing, signs[:, None] * directions[order])

    @property
    def extent(self) -> Array:
        return self.shape * self.spacing

    def turn(self, voxels: Array) -> Array:
        return np.flip(voxels.transpose(self.order), tuple(np.flatnonzero(self.signs < 0)))

    def turn_back(self, voxels: Array) -> Array:
        return apply_orientation(voxels, np.column_stack([self.order, self.signs]))


def choose_frame(scans: Sequence[Volume], plane: str) -> Array:
    """A named plane; or the axes of the most typical scan, so that oblique stacks keep their own plane."""
    if plane in PLANES:
        return PLANES[plane]
    usual, _ = Counter(map(_thickest_plane, scans)).most_common(1)[0]
    frames = np.array([Axes.of(s, PLANES[usual]).directions for s in scans if _thickest_plane(s) == usual])
    return frames[np.einsum("nij,ij->n", frames, frames.mean(0)).argmax()]


def choose_grid(axes: Sequence[Axes], widest_mask_mm: float, frame: Array, slicing: Slicing) -> Grid:
    """The window is the source's usual field of view, widened if a mask needs more."""
    if slicing.window_mm and slicing.window_mm < widest_mask_mm:
        raise InputError(
            f"slicing.window_mm would cut the source's masks, which span {widest_mask_mm:.0f} mm. Raise it."
        )
    window = slicing.window_mm or max(float(np.median([a.extent[1:].max() for a in axes])), widest_mask_mm)
    gap = max(float(np.median([a.spacing[0] for a in axes])), window / slicing.size)
    reach = max(float(a.extent[0]) for a in axes)
    return Grid(frame=frame.tolist(), size=slicing.size, window_mm=window, gap_mm=gap, reach_mm=reach)


def bounds(mask: Array) -> Array:
    """For each axis, the first index that holds something and one past the last; zeros for an empty mask."""
    plane = np.asarray(mask.any(0))
    found = [np.flatnonzero(line) for line in (mask.any((1, 2)), plane.any(1), plane.any(0))]
    return np.array([(line[0], line[-1] + 1) if len(line) else (0, 0) for line in found])


@dataclass(frozen=True)
class Window:
    """Where a grid lies on a scan. `centre` is in millimetres from the scan's first row and column.

    `span`, in millimetres from the first slice, is all of the scan unless given.
    Slices are kept as they are, unless thinner than a pixel. Voxels are in turned axes.
    """

    axes: Axes
    grid: Grid
    centre: Array
    span: tuple[float, float] | None = None

    @classmethod
    def centred(cls, scan: Volume, grid: Grid) -> "Window":
        axes = Axes.of(scan, grid.frame)
        if not 1 / MOST_ZOOM <= (width := axes.extent[1:].max()) / grid.window_mm <= MOST_ZOOM:
            raise InputError(
                f"{scan.path}: is {width:.3g} mm wide, but the model's window is {grid.window_mm:.3g} mm. "
                "Check the voxel size and its unit in the header."
            )
        fitted = [side for side in axes.extent[1:].tolist() if side <= SLACK * grid.window_mm]
        return cls(axes, grid.model_copy(update={"window_mm": max([grid.window_mm, *fitted])}), axes.extent[1:] / 2)

    @property
    def play(self) -> Array:
        """How far the centre can move from the middle of the scan, along rows and columns."""
        return np.maximum(self.axes.extent[1:] - self.grid.window_mm, 0) / 2

    def moved_to(self, centre: Array) -> "Window":
        middle = self.axes.extent[1:] / 2
        return replace(self, centre=np.clip(centre, middle - self.play, middle + self.play))

    @property
    def ends(self) -> Array:
        """The scan's first slice in the span, and one past the last."""
        return np.array([0, self.axes.shape[0]]) if self.span is None else np.round(self.span / self.axes.spacing[0])

    @property
    def length(self) -> float:
        return float(np.ptp(self.ends) * self.axes.spacing[0])

    @property
    def shape(self) -> Array:
        slices = np.clip(round(self.length / self.grid.pixel_mm), 1, int(np.ptp(self.ends)))
        return np.array([slices, self.grid.size, self.grid.size])

    @property
    def spacing(self) -> Array:
        return np.array([self.length / self.shape[0], self.grid.pixel_mm, self.grid.pixel_mm])

    @property
    def start(self) -> Array:
        return np.array([self.ends[0] * self.axes.spacing[0], *(self.centre - self.grid.window_mm / 2)])

    @property
    def gap(self) -> int:
        """The distance to a slice's neighbours, in slices."""
        return max(round(self.grid.gap_mm / self.spacing[0]), 1)

    def positions(self, axis: int) -> Array:
        """The centres of the window's pixels along an axis, in millimetres."""
        return self.start[axis] + (np.arange(self.shape[axis]) + 0.5) * self.spacing[axis]

    def on_scan(self, axis: int) -> Array:
        return (self.positions(axis) > 0) & (self.positions(axis) < self.axes.extent[axis])

    def sample(self, voxels: Array, chosen: Array | slice = slice(None)) -> Tensor:
        """The scan's voxels on the window's slices, averaged where it is coarser. Beyond the scan, its edge goes on."""
        steps, sizes = self.axes.spacing, self.axes.shape
        across, *within = (
            _weights(self.positions(a) / steps[a], sizes[a], self.spacing[a] / steps[a]) for a in range(3)
        )
        rows, columns = map(sparse.csr_array, within)
        return torch.from_numpy(np.stack([(columns @ (rows @ _mixed(mix, voxels)).T).T for mix in across[chosen]]))

    def sample_classes(self, classes: Array) -> Tensor:
        """A mask on the window: each pixel gets the class that covers most of it."""
        best, found = self.sample(classes == 0), torch.zeros(tuple(self.shape), dtype=torch.uint8)
        for index in np.flatnonzero(np.bincount(classes[classes > 0])).tolist():
            share = self.sample(classes == index)
            found[share > best], best = index, torch.maximum(share, best)
        return found

    def restore(self, probabilities: Tensor) -> Array:
        """Slices × classes × rows × columns on the window, as the likeliest class of each of the scan's voxels."""
        classes = np.zeros(self.axes.shape, dtype=np.uint8)
        box = bounds((probabilities[:, 0] < 0.9).numpy())
        spans, weights = [], []
        for axis, (first, last) in enumerate(box):
            where = (np.arange(self.axes.shape[axis]) + 0.5) * self.axes.spacing[axis] - self.start[axis]
            where /= self.spacing[axis]
            inside = np.flatnonzero((where > max(first - 1, 0)) & (where < min(last + 1, self.shape[axis])))
            if first == last or not len(inside):
                return classes
            spans.append(slice(inside[0], inside[-1] + 1))
            weights.append(_weights(where[inside], self.shape[axis], 1))
        across, rows, columns = weights[0], *map(sparse.csr_array, weights[1:])
        for plane, mix in zip(classes[tuple(spans)], across, strict=True):
            best, *others = (rows @ (columns @ p.T).T for p in _mixed(mix, probabilities.numpy()))
            for index, other in enumerate(others, 1):  # several times faster than argmax over a short axis
                plane[other > best] = index
                np.maximum(best, other, out=best)
        return classes


def _weights(positions: Array, count: int, width: float) -> Array:
    """Linear interpolation among `count` cells of unit length as a matrix; a `width` above 1 also smooths."""
    distances = np.abs(np.clip(positions, 0.5, count - 0.5)[:, None] - (np.arange(count) + 0.5))
    weights = np.maximum(1 - distances / max(width, 1), 0)
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def _mixed(weights: Array, slices: Array) -> Array:
    return reduce(np.add, (weights[index] * slices[index] for index in np.flatnonzero(weights)))


def _thickest_plane(scan: Volume) -> str:
    """Axial, unless another axis is clearly thicker. A single slice has only its own plane."""
    axes = Axes.of(scan, PLANES["axial"])
    across, coronal, sagittal = np.where(axes.shape == 1, np.inf, axes.spacing)
    return "axial" if max(coronal, sagittal) < 1.05 * across else "coronal" if coronal >= sagittal else "sagittal"
