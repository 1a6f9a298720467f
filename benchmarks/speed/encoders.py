"""Embedding a folder of JPEG files, from nothing cached, against timm's own recipe and against the arithmetic."""

import os
import tempfile
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from da_core.data import Array
from da_core.models.encoder import Encoder
from da_core.models.linalg import unit
from PIL import Image

from speed.cases import Case, Contest, Work

SIDE, LEAST_COSINE = 224, 0.999


def resnet(folder: Path, small: bool) -> Contest:
    return _contest(folder, untrained("test_resnet", folder) if small else "resnet50.tv_in1k", 5 if small else 64)


def dinov2(folder: Path, small: bool) -> Contest:
    """The limit is as many operations as the network's products take, spent on one large product."""
    count, tokens, width, depth = (5, 17, 64, 2) if small else (64, 257, 384, 12)
    operations = count * 2 * tokens * width * (depth * (12 * width + 2 * tokens) - 8 * width)  # we skip the last MLP
    a, b = torch.randn(16 * tokens, width), torch.randn(width, 4 * width)
    out = a @ b

    def products() -> None:
        for _ in range(round(operations / (2 * a.numel() * b.shape[1]))):
            torch.mm(a, b, out=out)

    return _contest(folder, untrained("test_vit", folder) if small else Encoder().name, count, products)


def _contest(folder: Path, name: str, count: int, limit: Work | None = None) -> Contest:
    from da_core.models.backbones import load_backbone
    from timm.data import create_transform, resolve_model_data_config  # type: ignore[attr-defined]
    from torchvision.datasets import ImageFolder

    files, network = _photographs(folder / "images" / "all", count), load_backbone(name, SIDE).eval()
    config: dict[str, Any] = {"input_size": SIDE, "crop_pct": 1, "crop_mode": "squash", "interpolation": "bicubic"}
    transform = create_transform(**resolve_model_data_config(network) | config)

    def ours() -> Array:
        with patch.dict(os.environ, DA_CACHE=tempfile.mkdtemp(dir=folder)):
            return Encoder(name=name, size=SIDE).embed(files, "cpu")

    @torch.inference_mode()
    def theirs() -> Array:
        loader = torch.utils.data.DataLoader(ImageFolder(folder / "images", transform), batch_size=32)
        return torch.cat([network(pixels) for pixels, _ in loader]).numpy()

    def agree(a: Array, b: Array) -> bool:
        return bool(np.vecdot(unit(a), unit(b)).min() >= LEAST_COSINE)

    return Contest(ours, {"timm with a DataLoader": theirs}, agree, limit)


def _photographs(folder: Path, count: int) -> list[Path]:
    """Synthetic: patches of colour under a fine grain, 640 × 448."""
    folder.mkdir(parents=True)
    random, files = np.random.default_rng(0), [folder / f"{number:03}.jpg" for number in range(count)]
    for file in files:
        patches = Image.fromarray(random.integers(40, 200, (9, 12, 3), np.uint8)).resize((640, 448))
        Image.fromarray(np.asarray(patches) + random.integers(16, size=(448, 640, 1), dtype=np.uint8)).save(file)
    return files


def untrained(name: str, folder: Path, **options: Any) -> str:
    """A local timm folder with random weights."""
    import timm

    torch.manual_seed(0)
    timm.models.save_for_hf(timm.create_model(name, **options), saved := str(folder / name), safe_serialization=True)
    return saved


CASES = [
    Case("embedding/resnet50", "64 JPEG files through ResNet-50", resnet, ratio=2),
    Case("embedding/dinov2", "64 JPEG files through DINOv2-S", dinov2),
]
