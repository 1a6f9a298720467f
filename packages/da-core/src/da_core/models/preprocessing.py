"""A model's own preprocessing as plain values, which can be stored and exported where its code cannot."""

from collections.abc import Callable, Mapping
from itertools import product
from typing import Any, Literal, Self

import numpy as np
import torch
from PIL import Image
from torchvision.transforms.v2 import InterpolationMode
from torchvision.transforms.v2 import functional as F

from da_core.data import Array
from da_core.data.arrays import as_array
from da_core.errors import InputError
from da_core.settings import Settings

type Transform = Callable[[Image.Image], Any]
# Tall and wide, with sides that do not scale to whole numbers.
PROBES = ((97, 131), (150, 101), (83, 90), (211, 46))


class Preprocessing(Settings):
    """Resize, cut out the middle, and map the colours. Sizes are (height, width).

    `fit` squeezes an image to `resize`, or scales it until it covers that or is contained in it. Libraries differ in
    the `arithmetic` of resizing, and in their `rounding` of an odd margin. A pixel from 0 to 255 enters the network as
    pixel · `matrix` + `offset`.
    """

    resize: tuple[int, int]
    crop: tuple[int, int]
    fit: Literal["squeeze", "cover", "contain"] = "squeeze"
    interpolation: Literal["bilinear", "bicubic", "lanczos", "nearest"] = "bilinear"
    arithmetic: Literal["pillow", "torch"] = "pillow"
    rounding: Literal["even", "down"] = "even"
    matrix: tuple[tuple[float, ...], ...]
    offset: tuple[float, ...]

    @classmethod
    def of(cls, transform: Transform, origin: object) -> Self:
        """The values that repeat `transform`. They are found by trying it, so any library's will do, or the user's."""

        def tried(image: Image.Image) -> Array:
            try:
                values = transform(image)
                values = as_array(values["pixel_values"][0] if isinstance(values, Mapping) else values)
                return np.moveaxis(values.reshape(-1, *values.shape[-2:]), 0, 2).astype(float)
            except Exception as error:  # the user's own code may raise anything
                raise InputError(f"{origin}: its preprocessing failed on a Pillow image: {error}") from error

        def error(found: Self, count: int) -> float:
            """In levels of 255."""
            seen = np.stack([found.pixels(image) for image in images[:count]])[:, ::3, ::3] @ matrix + black
            return float(np.abs(seen - wanted[:count, ::3, ::3]).mean() / np.abs(matrix).sum(0).max())

        def varied(found: Self, count: int, **choices: Any) -> Self:
            changes = (dict(zip(choices, values, strict=True)) for values in product(*choices.values()))
            return min((found.model_copy(update=change) for change in changes), key=lambda one: error(one, count))

        random = np.random.default_rng(0)
        images = [Image.fromarray(random.integers(0, 256, (14, 14, 3), np.uint8)).resize(size) for size in PROBES]
        outputs = [tried(image) for image in images]
        height, width, channels = outputs[0].shape
        cure = "Give one that resizes to a fixed size, crops the middle and normalises, as --preprocess module:name."
        if channels > 4 or any(output.shape != outputs[0].shape for output in outputs):
            raise InputError(f"{origin}: its preprocessing does not give channels × height × width of one size. {cure}")
        flat = (Image.new("RGB", (64, 64), colour) for colour in ("#000", "#f00", "#0f0", "#00f"))
        black, *primaries = (tried(image)[height // 2, width // 2] for image in flat)
        matrix, wanted, crop = (np.array(primaries) - black) / 255, np.stack(outputs), (height, width)

        longer = max(crop)
        sizes = [(height * side // longer, width * side // longer) for side in range(longer, int(1.5 * longer) + 2)]
        found = cls(resize=crop, crop=crop, matrix=matrix.tolist(), offset=black.tolist())
        found = varied(found, 1, resize=sizes, fit=("squeeze", "cover", "contain"), rounding=("even", "down"))
        near = product(*(range(max(side - 1, least), side + 2) for side, least in zip(found.resize, crop, strict=True)))
        found = varied(found, len(images), resize=near, rounding=("even", "down"))
        # Only a margin of 3, 7, 11, … pixels tells the two ways of rounding apart.
        images.append(images[0].resize((width + ((found.resize[1] - width) | 3), found.resize[0])))
        wanted = np.stack([*outputs, tried(images[-1])])
        found = varied(found, len(images), rounding=("even", "down"))
        found = varied(found, 1, interpolation=("bilinear", "bicubic", "lanczos", "nearest"))
        found = varied(found, len(images), arithmetic=("pillow", "torch"))
        if not error(found, len(images)) <= 1:
            raise InputError(f"{origin}: its preprocessing is random, or does more than can be exported. {cure}")
        return found

    def resized(self, height: int, width: int) -> tuple[int, int]:
        if self.fit == "squeeze":
            return self.resize
        scale = (max if self.fit == "cover" else min)(self.resize[0] / height, self.resize[1] / width)
        return max(int(height * scale + self.carry), 1), max(int(width * scale + self.carry), 1)

    @property
    def carry(self) -> float:
        """Resizing by the shorter side rounds the longer down. Other ways round to the nearest."""
        return 1e-6 if self.fit == "cover" and self.resize[0] == self.resize[1] else 0.5

    @property
    def blank(self) -> Array:
        """The colour around a contained image: the one that the network sees as zero."""
        return np.linalg.lstsq(np.transpose(self.matrix), -np.array(self.offset))[0].round().clip(0, 255)

    def pixels(self, image: Image.Image) -> Array:
        """uint8, height × width × 3."""
        size, mode = self.resized(image.height, image.width), InterpolationMode(self.interpolation)
        if self.arithmetic == "pillow":
            pixels = np.asarray(F.resize(image, list(size), mode))
        else:
            pixels = F.resize(F.pil_to_tensor(image), list(size), mode).permute(1, 2, 0).numpy()
        if self.fit == "contain":
            canvas = np.full((*np.maximum(size, self.crop), 3), self.blank, np.uint8)
            top, left = np.subtract(canvas.shape[:2], size) // 2
            canvas[top : top + size[0], left : left + size[1]] = pixels
            pixels = canvas
        margins = np.subtract(pixels.shape[:2], self.crop) / 2
        top, left = (margins.round() if self.rounding == "even" else margins).astype(int)
        return pixels[top : top + self.crop[0], left : left + self.crop[1]]

    def normalised(self, pixels: torch.Tensor) -> torch.Tensor:
        """N × height × width × 3 pixels as the network's input, N × channels × height × width."""
        matrix, offset = (torch.tensor(values, device=pixels.device) for values in (self.matrix, self.offset))
        return (pixels.float() @ matrix + offset).permute(0, 3, 1, 2)
