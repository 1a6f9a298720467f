"""Running a frozen network as fast as the hardware allows."""

import copy
import io
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from da_core.console import progress
from da_core.data import Array
from da_core.models.user_models import OnnxModel

LEAST_COSINE, MOST_ERROR = 0.998, 1e-3
# The work for each thread that repays writing a network as ONNX.
LEAST_PIXELS = 48 * 224**2


class Frozen:
    """A copy of a network that takes N × H × W × 3 pixels, and gives one row an image.

    Batch normalisation is folded into the convolutions, and with `bfloat16` products run in that. Any network may
    come here, so each change stays only if made-up images still give their rows.
    """

    def __init__(self, network: nn.Module, size: Sequence[int], device: torch.device, bfloat16: bool) -> None:
        self.network, self.device, self.bfloat16 = copy.deepcopy(network).eval().to(device), device, False
        coarse = torch.rand(2, 3, 12, 12, generator=torch.Generator().manual_seed(0))
        pixels = 255 * nn.functional.interpolate(coarse, tuple(size), mode="bilinear")
        self._probe = pixels.permute(0, 2, 3, 1).to(device)
        self._expected = torch.tensor(self(self._probe))

        def attempt(change: Callable[[Any], nn.Module], bfloat16: bool, agrees: Callable[[Tensor], Any]) -> None:
            earlier, self.network, self.bfloat16 = self.network, change(copy.deepcopy(self.network)), bfloat16
            with suppress(Exception):  # a user's code may raise anything
                if agrees(torch.tensor(self(self._probe))):
                    return
            self.network, self.bfloat16 = earlier, False

        attempt(folded, False, self._is_exact)
        if bfloat16:
            attempt(_halved, True, lambda rows: torch.cosine_similarity(rows, self._expected).min() >= LEAST_COSINE)

    def __call__(self, pixels: Tensor) -> Array:
        kind = "cuda" if self.device.type == "cuda" else "cpu"
        with torch.inference_mode(), torch.autocast(kind, torch.bfloat16, enabled=self.bfloat16):
            return self.network(pixels.to(self.device)).float().numpy(force=True).copy()

    def for_images(self, count: int) -> Callable[[Tensor], Array]:
        """What answers that many images soonest, through `by_batches`.

        On a CPU in float32, ONNX Runtime runs convolutions up to twice as fast as torch, and transformers no faster.
        """
        convolved = sum(layer.weight.numel() for layer in self.network.modules() if isinstance(layer, nn.Conv2d))
        suits = self.device.type == "cpu" and not self.bfloat16
        suits &= 2 * convolved > sum(weight.numel() for weight in self.network.parameters())
        repays = count * math.prod(self._probe.shape[1:3]) >= LEAST_PIXELS * torch.get_num_threads()
        return self._through_onnx if suits and repays else self

    @cached_property
    def _through_onnx(self) -> Callable[[Tensor], Array]:
        """Itself, if the extra `onnx` is missing or the graph would answer otherwise."""
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            graph: Any = io.BytesIO()
            # The tracing exporter takes a sixth of the time of the newer one. One image at a time stays in cache.
            torch.onnx.export(self.network, (self._probe[:1],), graph, dynamo=False)
            session = OnnxModel(graph.getvalue(), "The network", threads=1)

            def answer(pixels: Tensor) -> Array:
                return np.stack(list(session(pixels.numpy())))

            if self._is_exact(torch.tensor(answer(self._probe))):
                return answer
        return self

    def _is_exact(self, rows: Tensor) -> bool:
        return bool((rows - self._expected).norm() <= MOST_ERROR * self._expected.norm())


def folded(network: Any) -> nn.Module:
    """In place: channels last, and each batch normalisation inside the convolution that is listed before it."""
    for parent in list(network.modules()):
        for (first, convolution), (second, norm) in pairwise(list(parent.named_children())):
            is_pair = type(convolution) is nn.Conv2d and type(norm) is nn.BatchNorm2d and norm.track_running_stats
            if is_pair and convolution.out_channels == norm.num_features:
                parent.register_module(first, fuse_conv_bn_eval(convolution, norm))
                parent.register_module(second, nn.Identity())
    with suppress(RuntimeError):  # it has weights of five dimensions
        network.to(memory_format=torch.channels_last)
    return network


def by_batches[T, R](
    work: Callable[[T], R], batches: Sequence[T], device: torch.device, about: str, serial: bool = False
) -> Iterator[R]:
    """torch's threads as workers with a batch each, so that they do not wait for each other after every layer.

    Beside an accelerator, two workers read while a third waits for its answer. `serial` work gets one worker.
    """
    threads = torch.get_num_threads()
    workers = threads if device.type == "cpu" else 3
    if serial or min(len(batches), workers) < 2:
        yield from map(work, progress(batches, about))
        return
    pool = ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(1,))
    try:
        yield from progress(pool.map(work, batches), about, len(batches))
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)


def _halved(network: nn.Module) -> nn.Module:
    """Otherwise mixed precision would convert these weights for every batch."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            layer.bfloat16()
    return network
