"""A synthetic phantom: a cartoon heart in a chest, with known masks, seen in two modalities."""

from dataclasses import dataclass
from pathlib import Path

import nibabel
import numpy as np
from da_core.data import Array
from scipy import ndimage

WALL, LEFT, RIGHT = 205, 500, 600
FIELD_MM = (160.0, 160.0, 80.0)


@dataclass(frozen=True)
class Modality:
    """`levels` are those of air, body, fat, wall, left cavity, right cavity and a neighbouring organ.

    `scar` is the level of a patch in the wall, `noise` a standard deviation, and `shading` a relative change of gain.
    """

    levels: tuple[float, ...]
    scar: float
    noise: float
    shading: float
    shape: tuple[int, int, int]


MODALITIES = {
    "mr": Modality((20, 300, 900, 200, 800, 750, 350), scar=200, noise=25, shading=0.25, shape=(64, 64, 8)),
    "ct": Modality((-1000, 40, -100, 110, 420, 170, 120), scar=260, noise=45, shading=0, shape=(72, 72, 12)),
}


def phantom(modality: Modality, seed: int | tuple[int, ...]) -> tuple[Array, Array, Array]:
    """A scan, its mask and their affine. The seed fixes the anatomy, whatever the modality."""
    random, spacing = np.random.default_rng(seed), np.divide(FIELD_MM, modality.shape)
    x, y, z = np.meshgrid(*(np.linspace(-1, 1, 2 * n + 1)[1::2] for n in modality.shape), indexing="ij")
    (cx, cy), turn, size = random.uniform(-0.12, 0.12, 2), random.uniform(-0.4, 0.4), random.uniform(0.85, 1.15)
    u = ((x - cx) * np.cos(turn) + (y - cy) * np.sin(turn)) / size
    v = ((y - cy) * np.cos(turn) - (x - cx) * np.sin(turn)) / size
    radius, wall = 0.4 * np.sqrt(np.clip((z + 1.1) / 1.8, 0, 1)), random.uniform(0.1, 0.14)
    left, right = np.hypot(u + 0.12, v) - radius, np.hypot(u - 0.2, v / 1.2) - radius
    organ = np.hypot(x - random.uniform(-0.6, 0.6), y + 0.75) < random.uniform(0.2, 0.35)
    regions = (left < -wall, left < 0, right < 0, np.minimum(left, right) < 0.08, organ, np.hypot(x, y) < 1.1)
    tissue = np.select(regions, (4, 3, 5, 2, 6, 1))
    image = np.array(modality.levels, dtype=float)[tissue]
    image[(tissue == 3) & (np.cos(np.arctan2(v, u + 0.12) - random.uniform(0, 2 * np.pi)) > 0.7)] = modality.scar
    image = ndimage.gaussian_filter(image, (0.7, 0.7, 0)) * (1 + modality.shading * random.uniform(-1, 1) * x)
    image += random.normal(0, modality.noise, image.shape)
    affine = nibabel.affines.from_matvec(np.diag(spacing), (spacing - FIELD_MM) / 2)
    return image.astype(np.int16), np.array([0, 0, 0, WALL, LEFT, RIGHT, 0], np.int16)[tissue], affine


def write_scans(folder: Path, count: int, modality: Modality, seed: int) -> Path:
    """`count` phantoms in `images/`, and their masks in `labels/`."""
    for index in range(count):
        *volumes, affine = phantom(modality, (seed, index))
        for kind, voxels in zip(("images", "labels"), volumes, strict=True):
            (folder / kind).mkdir(parents=True, exist_ok=True)
            nibabel.Nifti1Image(voxels, affine).to_filename(folder / kind / f"phantom{index:03}.nii.gz")
    return folder
