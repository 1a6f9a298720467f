"""gues's saliency against OpenCV's."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from da_core.data import Array
from gues.paper.saliency import saliency
from gues.synthetic import Camera, fundus
from PIL import Image

from speed.cases import Case, Contest, close
from speed.plain import gues as plain


def saliency_at(side: int) -> Callable[[Path, bool], Contest]:
    def prepare(folder: Path, small: bool) -> Contest:
        images = _images(2 if small else 2**23 // side**2, side)

        def opencv() -> Array:
            with ThreadPoolExecutor(torch.get_num_threads()) as pool:  # it works on one core, and frees the GIL
                return np.stack(list(pool.map(plain.saliency, images)))

        return Contest(lambda: saliency(torch.from_numpy(images)).numpy(), {"OpenCV": opencv}, _alike)

    return prepare


def _images(count: int, side: int) -> Array:
    random = np.random.default_rng(0)
    pictures = (Image.fromarray(fundus(index % 5, Camera(), random)) for index in range(count))
    return np.stack([np.asarray(picture.resize((side, side))) for picture in pictures])


def _alike(ours: Array, theirs: Array) -> bool:
    return close(5e-3)(ours.astype(float), theirs.astype(float))


CASES = [
    Case("gues/saliency-224", "saliency of 167 images, 224 px", saliency_at(224), ratio=2),
    Case("gues/saliency-512", "saliency of 32 images, 512 px", saliency_at(512), ratio=2),
]
