"""Batches for the feature network, from embeddings or from image files alike."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from da_core.data.images import open_image
from da_core.data.samples import Samples
from PIL import Image
from torch import Tensor


def side_before_crop(size: int) -> int:
    return size * 8 // 7


def load_batch(samples: Samples, rows: Tensor, size: int, *, augment: bool = False) -> Tensor:
    """Embedding rows as they are. Images are squeezed to 8/7 of `size` and cropped: at random, or in the centre."""
    if not isinstance(samples, list):
        return torch.from_numpy(np.asarray(samples[rows.numpy()], np.float32))
    from da_core.models.backbones import crops

    side = side_before_crop(size)

    def read(file: Path) -> Image.Image:
        return open_image(file, side).resize((side, side), Image.Resampling.BILINEAR)

    with ThreadPoolExecutor() as pool:
        return crops(pool.map(read, [samples[row] for row in rows.tolist()]), size, augment)
