"""Synthetic fundus photographs, for examples and tests. They are drawings, and say nothing about real eyes."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from da_core.data import Array
from da_core.data.tables import write_csv
from PIL import Image, ImageDraw, ImageFilter

SIDE = 224
# The mean number of haemorrhages and of exudates at each grade.
LESIONS = ((0, 0), (4, 1), (9, 5), (17, 11), (28, 20))


@dataclass(frozen=True)
class Camera:
    """`tint` multiplies red, green and blue. `blur` is in pixels, and `noise` in grey levels."""

    tint: tuple[float, float, float] = (1, 1, 1)
    blur: float = 0.6
    noise: float = 2
    vignette: float = 0.3


CAMERAS = {"hospital": Camera(), "clinic": Camera((0.85, 0.95, 1.5), 0.8, 3, 0.6)}


def fundus(grade: int, camera: Camera, random: np.random.Generator) -> Array:
    """One image: uint8, 224 × 224 × 3."""
    colour = np.array([190, 95, 45]) * random.uniform(0.8, 1.15)
    picture = Image.new("RGB", (SIDE, SIDE), _rgb(colour))
    draw, disc = ImageDraw.Draw(picture), SIDE / 2 + np.array([random.choice([-60, 60]), random.normal(0, 6)])
    draw.circle(disc.tolist(), 13, _rgb(colour + np.array([50, 90, 70])))
    for heading in random.uniform(0, 2 * np.pi, 10):
        headings = heading + np.cumsum(random.normal(0, 0.2, 22))
        points = disc + np.cumsum(7 * np.column_stack([np.cos(headings), np.sin(headings)]), axis=0)
        draw.line([*disc, *points.ravel()], _rgb(colour * (0.8, 0.6, 0.6)), int(random.integers(1, 4)))
    for mean, shade in zip(LESIONS[grade], (colour * (0.6, 0.4, 0.4), colour + np.array([40, 80, 20])), strict=True):
        for _ in range(random.poisson(mean)):
            draw.circle(random.uniform(40, SIDE - 40, 2).tolist(), random.uniform(1, 2.6), _rgb(shade))
    radius = np.hypot(*np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j])[..., None]
    pixels = np.asarray(picture.filter(ImageFilter.GaussianBlur(camera.blur))) * np.array(camera.tint)
    pixels = pixels * (1 - camera.vignette * radius**2) + random.normal(0, camera.noise, (SIDE, SIDE, 1))
    return (pixels * (radius < 0.97)).clip(0, 255).astype(np.uint8)


def write_fundi(folder: Path, count: int, camera: Camera, seed: int = 0) -> Path:
    """`images/` and `labels.csv`, with the five grades in equal shares."""
    (folder / "images").mkdir(parents=True)
    random, rows = np.random.default_rng(seed), [(f"{index:04}.jpg", index % len(LESIONS)) for index in range(count)]
    for name, grade in rows:
        Image.fromarray(fundus(grade, camera, random)).save(folder / "images" / name, quality=92)
    write_csv(folder / "labels.csv", ["image", "grade"], rows)
    return folder


def _rgb(colour: Array) -> tuple[int, ...]:
    return tuple(colour.clip(0, 255).astype(int).tolist())
