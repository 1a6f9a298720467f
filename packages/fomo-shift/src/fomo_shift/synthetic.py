"""A synthetic histopathology world: cartoon tissue with known findings, seen through a scanner with five knobs."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from da_core.data import Array
from PIL import Image, ImageDraw

FINDINGS = ("stromal_reaction", "lymphoid_aggregate", "regression", "secretory_activity")
_CANVAS = 192
_STROMA, _FIBRE, _CYTOPLASM, _NUCLEUS, _LYMPHOCYTE = "#f0c4d8", "#d98cb0", "#cf9bd0", "#70408f", "#3a2a78"


@dataclass(frozen=True)
class Acquisition:
    """`hue` is in turns of the colour wheel, `border` in 192ths of the side, and `noise` in grey levels."""

    hue: float = 0.0
    saturation: float = 1.0
    gamma: float = 1.0
    border: int = 1
    noise: float = 2.0


SECOND_SITE = Acquisition(hue=-0.06, saturation=0.7, gamma=1.4, border=2, noise=6.0)


def tile(finding: str, acquisition: Acquisition, seed: int | tuple[int, ...], size: int = 96) -> Image.Image:
    """The seed fixes the tissue, so two acquisitions of one seed show the same cells."""
    if finding not in FINDINGS:
        raise ValueError(f"no finding {finding!r}; choose one of {', '.join(FINDINGS)}")
    random = np.random.default_rng(seed)
    tissue = _tissue(finding, acquisition.border, random).resize((size, size), Image.Resampling.LANCZOS)
    hsv = np.array(tissue.convert("HSV"), dtype=float)
    hsv[..., 0] = (hsv[..., 0] + 256 * acquisition.hue) % 256
    hsv[..., 1] = np.minimum(hsv[..., 1] * acquisition.saturation, 255)
    rgb = np.asarray(Image.frombytes("HSV", tissue.size, hsv.astype(np.uint8).tobytes()).convert("RGB")) / 255
    seen = 255 * rgb**acquisition.gamma + random.normal(0, acquisition.noise, rgb.shape)
    return Image.fromarray(seen.clip(0, 255).round().astype(np.uint8))


def write_tiles(folder: Path, count: int, acquisition: Acquisition, seed: int, size: int = 96) -> Path:
    """`count` tiles in class folders, with the findings in turn."""
    for index in range(count):
        (home := folder / FINDINGS[index % len(FINDINGS)]).mkdir(parents=True, exist_ok=True)
        tile(home.name, acquisition, (seed, index), size).save(home / f"{index:05}.png", compress_level=1)
    return folder


def _tissue(finding: str, border: int, random: np.random.Generator) -> Image.Image:
    image = Image.new("RGB", (_CANVAS, _CANVAS), _STROMA)
    draw, focus, angle = ImageDraw.Draw(image), random.uniform(0.3, 0.7, 2) * _CANVAS, random.uniform(0, np.pi)

    def scattered(least: int, most: int) -> Array:
        return random.uniform(0, _CANVAS, (random.integers(least, most), 2))

    reactive = finding == "stromal_reaction"  # dense fibres that run one way
    for start in scattered(45, 90) if reactive else scattered(15, 40):
        turn = random.normal(angle, 0.2 if reactive else 2)
        reach = random.uniform(10, 25) * np.array([np.cos(turn), np.sin(turn)])
        draw.line([*(start - reach), *(start + reach)], _FIBRE, 2)
    cells, lymphocytes = scattered(22, 36), scattered(5, 16)
    if finding == "regression":  # a pale patch that the epithelium has left
        draw.circle(tuple(focus), radius := random.uniform(35, 55), "#f6dde8")
        cells = cells[np.linalg.norm(cells - focus, axis=1) > radius]
    if finding == "lymphoid_aggregate":
        lymphocytes = np.vstack([lymphocytes, random.normal(focus, 14, (random.integers(12, 35), 2))])
    for centre in cells:
        draw.circle(tuple(centre), radius := random.uniform(8, 12), _CYTOPLASM, _NUCLEUS, border)
        draw.circle(tuple(centre - radius / 5), radius / 3, _NUCLEUS)
        if finding == "secretory_activity" and random.random() < 0.7:  # a clear vacuole
            draw.circle(tuple(centre + radius / 4), radius / 2.2, "#fdf6fa")
    for centre in lymphocytes:
        draw.circle(tuple(centre), random.uniform(3, 4.5), _LYMPHOCYTE)
    return image
