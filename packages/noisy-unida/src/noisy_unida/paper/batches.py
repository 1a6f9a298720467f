"""Batches for the feature network, from embeddings or from image files alike."""

from collections.abc import Callable

import numpy as np
import torch
from da_core.data import Array
from da_core.data.images import open_image
from da_core.data.samples import Samples
from da_core.training.loading import Loader
from PIL import Image
from torch import Tensor


def side_before_crop(size: int) -> int:
    return size * 8 // 7


def batches(
    samples: Samples, rows_of: Callable[[int], Array], count: int, size: int, *, augment: bool = False
) -> Callable[[int], Tensor]:
    """Embedding rows as they are. Images are squeezed to 8/7 of `size` and cropped: at random, or in the centre."""
    if not isinstance(samples, list):
        return lambda index: torch.from_numpy(np.asarray(samples[rows_of(index)], np.float32))
    from da_core.models.backbones import crops

    side = side_before_crop(size)

    def read(row: int) -> Image.Image:
        return open_image(samples[row], side).resize((side, side), Image.Resampling.BILINEAR)

    images = Loader(read, lambda index: rows_of(index).tolist(), count)
    return lambda index: crops(images[index], size, augment)
