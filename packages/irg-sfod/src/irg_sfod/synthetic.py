"""A synthetic clear → fog task: discs and squares on textured ground, and a small cross that is rare in fog."""

import xml.etree.ElementTree as ET
from pathlib import Path

import numpy as np
from da_core import AnyPath
from PIL import Image, ImageDraw, ImageFilter

SIDE, VEIL = 96, 215
# The range of each class's side in pixels, and the colour that its own vary around.
CLASSES = {
    "disc": ((22, 36), (210, 200, 120)),
    "square": ((22, 36), (120, 200, 210)),
    "cross": ((15, 19), (225, 40, 40)),
}
# Crosses are a fair share of the objects in clear weather, and rare in fog.
CLEAR_MIX, FOG_MIX = (0.35, 0.35, 0.3), (0.47, 0.47, 0.06)
FOG, FOG_BLUR = (0.08, 0.2), 0.5


def write_domain(folder: AnyPath, images: int, *, fog: bool, seed: int = 0) -> Path:
    """Write a PASCAL VOC folder."""
    folder, random = Path(folder), np.random.default_rng(seed)
    for part in ("JPEGImages", "Annotations"):
        (folder / part).mkdir(parents=True)
    for number in range(images):
        image, objects = _scene(random, FOG_MIX if fog else CLEAR_MIX)
        (hazy(image, random, FOG, FOG_BLUR) if fog else image).save(
            folder / "JPEGImages" / f"{number:04}.jpg", quality=90
        )
        _annotation(objects).write(folder / "Annotations" / f"{number:04}.xml")
    return folder


def hazy(image: Image.Image, random: np.random.Generator, light: tuple[float, float], blur: float) -> Image.Image:
    """Out of focus, behind a pale veil that lets through an uneven share of the light, within `light`."""
    patches = Image.fromarray(random.uniform(*light, (4, 4)).astype(np.float32))
    through = np.asarray(patches.resize(image.size, Image.Resampling.BICUBIC))[..., None]
    blurred = np.asarray(image.filter(ImageFilter.GaussianBlur(blur)))
    return Image.fromarray((through * blurred + (1 - through) * VEIL).astype(np.uint8))


def _scene(random: np.random.Generator, mix: tuple[float, ...]) -> tuple[Image.Image, list[tuple[str, list[int]]]]:
    """At most one object in each quarter of the image, so that none hides another."""
    ground = Image.fromarray(random.integers(30, 110, (6, 6, 3), np.uint8))
    image, objects = ground.resize((SIDE, SIDE), Image.Resampling.BICUBIC), []
    draw, half = ImageDraw.Draw(image), SIDE // 2
    for quarter in random.permutation(4)[: random.binomial(4, 0.7)].tolist():
        name = str(random.choice(list(CLASSES), p=mix))
        sides, tint = CLASSES[name]
        side, colour = int(random.integers(*sides)), tuple((tint + random.integers(-30, 30, 3)).tolist())
        x, y = (half * cell + int(random.integers(half - side)) for cell in divmod(quarter, 2))
        box = [x, y, x + side - 1, y + side - 1]
        if name == "cross":
            draw.line((x, y + side // 2, box[2], y + side // 2), colour, 7)
            draw.line((x + side // 2, y, x + side // 2, box[3]), colour, 7)
        else:
            (draw.ellipse if name == "disc" else draw.rectangle)(box, colour)
        objects.append((name, box))
    return image, objects


def _annotation(objects: list[tuple[str, list[int]]]) -> ET.ElementTree:
    root = ET.Element("annotation")
    for name, box in objects:
        element = ET.SubElement(root, "object")
        ET.SubElement(element, "name").text = name
        edges = ET.SubElement(element, "bndbox")
        for edge, value in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True):
            ET.SubElement(edges, edge).text = str(value + 1)
    return ET.ElementTree(root)
