"""Batches for the feature network, from embeddings or from image files alike."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from da_core.images import open_image
from da_core.samples import Samples
from PIL import Image
from torch import Tensor


def load_batch(samples: Samples, rows: Tensor, size: int, *, augment: bool = False) -> Tensor:
    """Embedding rows as they are. Images are squeezed to 8/7 of `size` and cropped: at random, or in the centre."""
    if not isinstance(samples, list):
        return torch.from_numpy(np.asarray(samples[rows.numpy()], np.float32))
    side = size * 8 // 7

    def read(file: Path) -> Tensor:
        return torch.from_numpy(np.array(open_image(file, side).resize((side, side), Image.Resampling.BILINEAR)))

    with ThreadPoolExecutor() as pool:
        images = list(pool.map(read, [samples[row] for row in rows.tolist()]))
    return torch.stack([_crop(image, size, augment) for image in images])


def _crop(image: Tensor, size: int, augment: bool) -> Tensor:
    spare = len(image) - size
    top, left = torch.randint(spare + 1, (2,)).tolist() if augment else (spare // 2, spare // 2)
    cropped = image[top : top + size, left : left + size]
    return cropped.flip(1) if augment and torch.rand(()) < 0.5 else cropped
