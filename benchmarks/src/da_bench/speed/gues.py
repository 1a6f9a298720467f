"""gues's saliency against OpenCV's, and its default recipe against the paper's generator and a small grader."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from da_core.data import Array
from gues import Gues
from gues.networks import Vae
from gues.saliency import saliency
from gues.synthetic import Camera, fundus
from PIL import Image

from da_bench.speed.cases import Case, Contest, Work, close
from da_bench.speed.plain import gues as plain

WINDOW = 1024


def saliency_at(side: int) -> Callable[[Path, bool], Contest]:
    def prepare(folder: Path, small: bool) -> Contest:
        images = _images(2 if small else 2**23 // side**2, side)

        def opencv() -> Array:
            with ThreadPoolExecutor(torch.get_num_threads()) as pool:  # it works on one core, and frees the GIL
                return np.stack(list(pool.map(plain.saliency, images)))

        return Contest(lambda: saliency(torch.from_numpy(images)).numpy(), {"OpenCV": opencv}, _alike)

    return prepare


def against_generator(folder: Path, small: bool) -> Contest:
    """Two images, since the generator takes seconds for each. A batch so small is the default recipe's worst case."""
    images, vae = _images(2, 224), Vae(224, 2 if small else 128, 10)
    optimiser = torch.optim.SGD(vae.parameters(), 1.3375e-6, momentum=0.9)

    def generator() -> Array:
        maps = torch.tensor(np.stack([plain.saliency_target(image, 224) for image in images]))[:, None]
        return plain.step(vae, optimiser, images, maps, torch.randn(2, len(images), 10))

    return Contest(_own_work(images, small), {"the paper's generator": generator}, _one_each)


def against_grader(folder: Path, small: bool) -> Contest:
    import timm

    images = _images(2 if small else 16, 224)
    network = timm.create_model("resnet18").eval()

    @torch.inference_mode()
    def forward() -> Array:
        return torch.cat([network(part.permute(0, 3, 1, 2) / 255) for part in torch.tensor(images).split(4)]).numpy()

    return Contest(_own_work(images, small), {"a ResNet-18 forward pass": forward}, _one_each)


def _own_work(images: Array, small: bool) -> Work:
    """A step with a full window and every stage at work, on a grader that costs next to nothing."""
    random = np.random.default_rng(0)

    def grader(batch: Array) -> Array:
        bright = (batch[:, 70:154:2, 70:154:2, 1] > 120).mean((1, 2))
        severity = np.minimum(200 * bright, 4) + random.normal(0, 0.3, len(batch))
        return -((severity[:, None] - np.arange(5)) ** 2)

    stream, earlier = Gues(grader), _images(32, 224)
    for _ in range(1 if small else WINDOW // len(earlier)):
        stream.step(earlier)
    if "spot_weight" not in stream.answerer.evidence:  # type: ignore[attr-defined]
        raise RuntimeError("the stream left a stage out, so its time would flatter it")
    return lambda: stream.step(images)


def _images(count: int, side: int) -> Array:
    random = np.random.default_rng(0)
    pictures = (Image.fromarray(fundus(index % 5, Camera(), random)) for index in range(count))
    return np.stack([np.asarray(picture.resize((side, side))) for picture in pictures])


def _alike(ours: Array, theirs: Array) -> bool:
    return close(5e-3)(ours.astype(float), theirs.astype(float))


def _one_each(ours: Array, theirs: Array) -> bool:
    """The two sides do different jobs, so all that can be checked is a result for each image."""
    return len(ours) == len(theirs)


CASES = [
    Case("gues/saliency-224", "saliency of 167 images, 224 px", saliency_at(224), ratio=2),
    Case("gues/saliency-512", "saliency of 32 images, 512 px", saliency_at(512), ratio=2),
    Case("gues/stream", "the default recipe without the grader, 2 images", against_generator, ratio=50),
    Case("gues/overhead", "the same, 16 images", against_grader, ratio=2),
]
