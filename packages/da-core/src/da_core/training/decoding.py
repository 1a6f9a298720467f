"""JPEG files decoded and resized on a CUDA device, where no number of threads could keep up with it."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from da_core.data.images import Fit, is_plain_jpeg, square_image
from da_core.training.loading import on_device, readers

# A batch lies on the device at its full size. Larger files go to Pillow, which decodes a fraction of them.
MOST_PIXELS, RESIZED_TOGETHER = 2**21, 2**25
DECODING_DEVICES = ("cuda",)


def squares(files: Sequence[Path], size: int, fit: Fit, device: torch.device) -> Tensor:
    """`square_image` of each file, as N × size × size × 3 pixels. Pillow reads all but plain JPEG files."""
    out = torch.empty(len(files), size, size, 3, dtype=torch.uint8, device=device)
    on_gpu = device.type in DECODING_DEVICES and fit == "whole"
    contents = {row: bytearray(file.read_bytes()) for row, file in enumerate(files) if on_gpu}
    plain = [row for row, content in contents.items() if is_plain_jpeg(content, MOST_PIXELS)]
    alike = defaultdict[torch.Size, dict[int, Tensor]](dict)
    for row, image in zip(plain, _decoded([contents[row] for row in plain], device) if plain else (), strict=False):
        alike[image.shape][row] = image
    for shape, images in alike.items():
        for rows in torch.tensor(list(images)).split(RESIZED_TOGETHER // shape.numel()):
            batch = torch.stack([images[row] for row in rows.tolist()]).float()
            resized = F.interpolate(batch, (size, size), mode="bicubic", antialias=True)
            out[on_device(rows, device)] = resized.round_().clamp_(0, 255).byte().permute(0, 2, 3, 1)
    if rest := sorted(set(range(len(files))).difference(*alike.values())):
        read = readers().map(lambda row: torch.tensor(square_image(files[row], size, fit)), rest)
        out[rest] = on_device(torch.stack(list(read)), device)
    return out


def _decoded(contents: Sequence[bytearray], device: torch.device) -> list[Tensor]:
    """Nothing if any is damaged, or once torchvision drops its deprecated decoders. Pillow then reads them all."""
    with suppress(ImportError, RuntimeError), warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        from torchvision.io import ImageReadMode, decode_jpeg

        data = [torch.frombuffer(content, dtype=torch.uint8) for content in contents]
        return decode_jpeg(data, ImageReadMode.RGB, device)
    return []
