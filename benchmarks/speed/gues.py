"""gues's saliency against OpenCV's, and its default recipe against a small grader."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from da_core.data import Array
from gues import Gues
from gues.paper.saliency import saliency
from gues.synthetic import Camera, fundus
from PIL import Image

from speed.cases import Case, Contest, Work, close
from speed.plain import gues as plain

WINDOW, BATCH, GRADES = 1024, 16, np.arange(5)


def saliency_at(side: int) -> Callable[[Path, bool], Contest]:
    def prepare(folder: Path, small: bool) -> Contest:
        images = _images(2 if small else 2**23 // side**2, side)

        def opencv() -> Array:
            with ThreadPoolExecutor(torch.get_num_threads()) as pool:  # it works on one core, and frees the GIL
                return np.stack(list(pool.map(plain.saliency, images)))

        return Contest(lambda: saliency(torch.from_numpy(images)).numpy(), {"OpenCV": opencv}, _alike)

    return prepare


def against_grader(folder: Path, small: bool) -> Contest:
    import timm

    images = _images(BATCH, 224)
    network, batches = timm.create_model("resnet18").eval(), torch.tensor(images[: 2 if small else BATCH]).split(4)

    @torch.inference_mode()
    def forward() -> Array:
        return torch.cat([network(part.permute(0, 3, 1, 2) / 255) for part in batches]).numpy()

    def sees_through_the_noise(scores: Array, _: object) -> bool:
        """The peer is only a yardstick of cost, so our answer is held against the grader's without its noise."""
        are_probabilities = scores.shape == (BATCH, len(GRADES)) and np.allclose(scores.sum(1), 1)
        return are_probabilities and bool(np.abs(scores.argmax(1) - _severity(images)).mean() < 0.4)

    return Contest(_own_work(images, small), {"a ResNet-18 forward pass": forward}, sees_through_the_noise)


def _own_work(images: Array, small: bool) -> Work:
    """A step with a full window and every stage at work, on a grader that costs next to nothing."""
    random = np.random.default_rng(0)

    def grader(batch: Array) -> Array:
        severity = _severity(batch) + random.normal(0, 0.3, len(batch))
        return -((severity[:, None] - GRADES) ** 2)

    stream, earlier = Gues(grader), _images(32, 224)
    for _ in range(1 if small else WINDOW // len(earlier)):
        stream.step(earlier)
    if "spot_weight" not in stream.stream.adapter.evidence:
        raise RuntimeError("the stream left a stage out, so its time would flatter it")
    return lambda: stream.step(images)


def _severity(images: Array) -> Array:
    """From 0 to 4, by the share of bright pixels in the middle."""
    return np.minimum(200 * (images[:, 70:154:2, 70:154:2, 1] > 120).mean((1, 2)), 4)


def _images(count: int, side: int) -> Array:
    random = np.random.default_rng(0)
    pictures = (Image.fromarray(fundus(index % 5, Camera(), random)) for index in range(count))
    return np.stack([np.asarray(picture.resize((side, side))) for picture in pictures])


def _alike(ours: Array, theirs: Array) -> bool:
    return close(5e-3)(ours.astype(float), theirs.astype(float))


CASES = [
    Case("gues/saliency-224", "saliency of 167 images, 224 px", saliency_at(224), ratio=2),
    Case("gues/saliency-512", "saliency of 32 images, 512 px", saliency_at(512), ratio=2),
    Case("gues/overhead", "the default recipe without the grader, 16 images", against_grader, ratio=2),
]
