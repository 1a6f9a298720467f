"""Preprocessing inside a graph, against Pillow's and torchvision's."""

import ndonnx
import numpy as np
import onnxruntime
import pytest
from da_core.data.images import square_image
from da_core.export import resizing, tracing
from da_core.models.preprocessing import Preprocessing
from PIL import Image

SIZES = [(61, 97), (130, 75), (20, 17), (32, 32), (301, 222)]


def compiled(step):
    images = tracing.images()
    session = onnxruntime.InferenceSession(ndonnx.build({"x": images}, {"y": step(images)}).SerializeToString())
    return lambda batch: session.run(None, {"x": batch})[0]


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)


@pytest.mark.parametrize("fit", ["whole", "centre", "content"])
def test_a_square_is_pillows_to_the_level(fit, tmp_path):
    run = compiled(lambda images: resizing.squared(images, 32, fit))
    for size in SIZES:
        batch = noise(3, *size)
        batch[1, :4], batch[1, :, -7:], batch[2] = 9, 0, 0  # black margins, and nothing else
        for pixels, found in zip(batch, run(batch), strict=True):
            Image.fromarray(pixels).save(tmp_path / "a.png")
            gaps = np.abs(found - square_image(tmp_path / "a.png", 32, fit))
            assert gaps.max() <= 1
            assert gaps.mean() < 0.01


@pytest.mark.parametrize(
    "way",
    [
        {"fit": "squeeze", "resize": (37, 30), "interpolation": "bilinear"},
        {"fit": "cover", "resize": (35, 35), "interpolation": "bicubic", "rounding": "down"},
        {"fit": "cover", "resize": (35, 30), "interpolation": "lanczos"},
        {"fit": "contain", "resize": (32, 28), "interpolation": "bicubic"},
        {"fit": "cover", "resize": (35, 35), "interpolation": "bicubic", "arithmetic": "torch"},
        # A power of two, since a pixel that is exactly between two others may be either.
        {"fit": "squeeze", "resize": (32, 32), "interpolation": "nearest"},
        {"fit": "squeeze", "resize": (32, 32), "interpolation": "nearest", "arithmetic": "torch"},
    ],
)
def test_a_models_own_preprocessing_is_repeated(way):
    how = Preprocessing(crop=(32, 28), matrix=np.eye(3).tolist(), offset=(-120, -110, -100), **way)
    run = compiled(lambda images: resizing.prepared(images, how))
    for size in SIZES:
        pixels = noise(*size)
        assert np.abs(run(pixels[None])[0] - how.pixels(Image.fromarray(pixels))).mean() < 0.05
