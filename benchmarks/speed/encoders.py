"""A folder of JPEG files through a network, from nothing cached, against tuned timm. Both are whole commands."""

import os
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from da_core.data import Array
from da_core.models.devices import uses_bfloat16
from da_core.models.encoder import Encoder
from da_core.models.linalg import unit
from PIL import Image

from speed.cases import ALSO, Case, Contest, Work, command

SIDE, LEAST_COSINE, IMAGES, GPU_IMAGES = 224, 0.999, 400, 20_000
RESNET, DINOV2 = "resnet50.tv_in1k", "vit_small_patch14_dinov2.lvd142m"


def embedding(name: str) -> Callable[[Path, bool], Contest]:
    def prepare(folder: Path, small: bool) -> Contest:
        import fomo_shift

        network = _saved("test_vit" if small else name, folder, pretrained=not small)
        photographs(images := folder / "images" / "all", 5 if small else IMAGES)
        photographs(folder / "few", 2)
        fomo_shift.adapt(folder / "few", folder / "few", folder / "model", encoder=network, head="none")

        def ours() -> Array:
            out = (fresh := Path(tempfile.mkdtemp(dir=folder))) / "rows.npy"
            command("fomo-shift", "transform", folder / "model", images, "--out", out, DA_CACHE=str(fresh))
            return np.load(out)

        return Contest(ours, _timm(network, "embed", images, small), _alike)

    return prepare


def predicting(folder: Path, small: bool) -> Contest:
    """The network counts as adapted, so it may run in mixed precision, and `predict` looks for drift."""
    import fomo_shift
    from da_core.evaluation.drift import Domain
    from da_core.models.classifiers import load_classifier
    from da_core.models.predictor import History
    from fomo_shift.model import Model
    from fomo_shift.network.encoder import TorchNetwork
    from fomo_shift.recipes import RECIPES

    network = _saved("test_resnet" if small else RESNET, folder, pretrained=not small, num_classes=10)
    files, own = photographs(images := folder / "images" / "all", 20 if small else IMAGES), load_classifier(network)
    encoder, classes = TorchNetwork(own, changed=True), list("0123456789")
    model = Model(RECIPES["default"], encoder, len(own.head.weights), (), False, own.head, classes)
    model.remember(History((Domain.of(encoder.embed(files[:50]), None),)))
    fomo_shift.save(model, folder / "model")

    def ours() -> Array:
        command("fomo-shift", "predict", folder / "model", images, "--out", out := folder / "said.csv", "--overwrite")
        return np.loadtxt(out, delimiter=",", skiprows=1, usecols=range(2, 12))

    return Contest(ours, _timm(network, "classify", images, small), lambda a, b: bool(np.abs(a - b).max() < 0.02))


def on_gpu(name: str) -> Callable[[Path, bool], Contest]:
    """With the network loaded on both sides. Its weights are random, so that it needs no download."""

    def prepare(folder: Path, small: bool) -> Contest:
        from speed.plain.timm_loop import answers, network_of

        network = _saved("test_vit" if small else name, folder, pretrained=False)
        files, theirs = (
            photographs(folder / "images" / "all", 5 if small else GPU_IMAGES),
            network_of(network, "embed", "cuda"),
        )

        def ours() -> Array:
            with patch.dict(os.environ, DA_CACHE=tempfile.mkdtemp(dir=folder)):
                return Encoder(name=network).embed(files, "cuda")

        torch.multiprocessing.set_start_method("fork", force=True)  # a worker need not import torch anew
        peer = partial(answers, theirs, str(folder / "images"), 256, 0 if small else 14, "cuda", True)
        return Contest(ours, {"timm in bfloat16, 14 workers": lambda: peer().numpy()}, _alike)

    return prepare


def _timm(network: str, job: str, images: Path, small: bool) -> dict[str, Work]:
    from speed.plain import timm_loop

    loaded = timm_loop.network_of(network, job, "cpu")

    def seconds_an_image(batch: int, bfloat16: bool) -> float:
        x = torch.rand(batch, SIDE, SIDE, 3).permute(0, 3, 1, 2)
        with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            return min(timeit.repeat(lambda: loaded(x), number=1, repeat=2)) / batch

    def script(precision: str) -> Work:
        batch = 4 if small else min((2, 4, 8, 16), key=lambda size: seconds_an_image(size, precision == "bfloat16"))

        def run() -> Array:
            out = images.parents[1] / "theirs.npy"
            command("python", "-P", timm_loop.__file__, network, job, images.parent, batch, precision, out)
            return np.load(out)

        return run

    has_both = uses_bfloat16("cpu") and not small
    return {"timm": script("float32")} | ({f"{ALSO}timm in bfloat16": script("bfloat16")} if has_both else {})


def _alike(a: Array, b: Array) -> bool:
    return bool(np.vecdot(unit(a), unit(b)).min() >= LEAST_COSINE)


def photographs(folder: Path, count: int) -> list[Path]:
    """Synthetic: patches of colour under a fine grain, 640 × 448. Past the 400th they repeat, but for a comment."""
    folder.mkdir(parents=True)
    random, files = np.random.default_rng(0), [folder / f"{number:05}.jpg" for number in range(count)]
    for file in files[:IMAGES]:
        patches = Image.fromarray(random.integers(40, 200, (9, 12, 3), np.uint8)).resize((640, 448))
        Image.fromarray(np.asarray(patches) + random.integers(16, size=(448, 640, 1), dtype=np.uint8)).save(file)
    for number, file in enumerate(files[IMAGES:]):
        content = files[number % IMAGES].read_bytes()
        file.write_bytes(content[:2] + b"\xff\xfe\x00\x07" + file.stem.encode() + content[2:])
    return files


def _saved(name: str, folder: Path, pretrained: bool, **options: Any) -> str:
    """A local timm folder, whose network sees all of an image at `SIDE` pixels."""
    import timm

    torch.manual_seed(0)
    sized: dict[str, Any] = {"img_size": SIDE} if "vit" in name else {}
    network: Any = timm.create_model(name, pretrained=pretrained, **sized, **options)
    view = {"input_size": (3, SIDE, SIDE), "crop_pct": 1.0, "crop_mode": "squash", "interpolation": "bicubic"}
    network.pretrained_cfg |= view
    timm.models.save_for_hf(network, saved := str(folder / name), model_args=sized, safe_serialization=True)
    return saved


def untrained(name: str, folder: Path, **options: Any) -> str:
    return _saved(name, folder, pretrained=False, **options)


CASES = [
    Case("embedding/resnet50", f"`transform` on {IMAGES} JPEG files, ResNet-50", embedding(RESNET), ratio=2),
    Case("embedding/dinov2", "the same, DINOv2-S", embedding(DINOV2), ratio=2),
    Case("embedding/predict", "`predict` on them with a user's adapted ResNet-50", predicting, ratio=2),
    Case("cuda/resnet50", f"embedding {GPU_IMAGES:,} JPEG files, ResNet-50", on_gpu(RESNET), ratio=2, needs_cuda=True),
    Case("cuda/dinov2", "the same, DINOv2-S", on_gpu(DINOV2), ratio=2, needs_cuda=True),
]
