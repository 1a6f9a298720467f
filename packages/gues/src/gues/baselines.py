"""What GUES is compared with: three controls, TENT (Wang et al., 2021) and online SHOT-IM (Liang et al., 2020)."""

import copy

import torch
from da_core import InputError
from da_core.data import Array
from da_core.models.devices import pick_device
from scipy.special import softmax
from torch import Tensor, nn

from gues.io.black_box import BlackBox
from gues.paper.algorithm import Editor, OnlineSgd
from gues.recipes import Generator, Tuning

BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)


class Shuffled(Editor):
    def learn(self, x: Tensor, target: Tensor) -> None:
        """From the next image's map. A lone image gets its own, upside down."""
        super().learn(x, target.roll(1, 0) if len(target) > 1 else target.flip(2, 3))


class Untrained(Editor):
    learns = False


class FixedMap(Untrained):
    """What an untrained generator comes close to: δ = 0.5, so the reference blend is 0.8x + 0.1."""

    def __init__(self, settings: Generator, device: str, seed: int) -> None:
        self.settings, self.device, self.measured = settings, pick_device(device), {}

    def state(self) -> dict[str, Array]:
        return {}

    def perturbation(self, x: Tensor, learn: bool) -> float:
        return 0.5


EDITORS = {"learned": Editor, "shuffled": Shuffled, "untrained": Untrained, "fixed": FixedMap}


def entropy(logits: Tensor) -> Tensor:
    """TENT's loss: H(p) = −Σ_k p_k log p_k."""
    return -(logits.softmax(1) * logits.log_softmax(1)).sum(1).mean()


def information(logits: Tensor) -> Tensor:
    """SHOT-IM's loss, with no pseudo-labels: the mean entropy, less the entropy of the mean prediction."""
    return entropy(logits) - entropy(logits.log_softmax(1).logsumexp(0, keepdim=True))


class Tuner(OnlineSgd):
    """Tunes a copy: TENT its normalisation scales and shifts, SHOT-IM all but the last linear layer.

    As in both papers, a batch is normalised by its own statistics (AdaBN), and answered by the pass that is learned
    from. A layer that does not track its statistics is left to normalise as it does for prediction.
    """

    def __init__(self, grader: BlackBox, settings: Tuning) -> None:
        if not grader.network:
            raise InputError(f"{grader.name}: this recipe needs weights. Give a `gues train` folder or a torch module.")
        self.grader, self.tuned, tent = grader, copy.deepcopy(grader.network()).float(), settings.method == "tent"
        kinds = (*BATCH_NORMS, nn.LayerNorm, nn.GroupNorm) if tent else (nn.Linear,)
        if not (layers := [layer for layer in self.tuned.modules() if isinstance(layer, kinds)]):
            raise InputError(f"{grader.name}: has no layer that {settings.method} could work on. Use another recipe.")
        self.tuned.requires_grad_(not tent)
        for layer in layers if tent else layers[-1:]:
            layer.requires_grad_(tent)
        self.norms = [n for n in self.tuned.modules() if isinstance(n, BATCH_NORMS) and n.track_running_stats]
        for norm in self.norms:  # stored statistics become the stream's mean, for `predict`
            norm.momentum = None
            if norm.num_batches_tracked is not None:
                norm.num_batches_tracked.zero_()
        self.loss = entropy if tent else information
        super().__init__(self.tuned, settings.learning_rate)

    @torch.enable_grad()
    def __call__(self, images: Array, learn: bool) -> tuple[Array, None]:
        if self.grader.answers == "auto" or not self.grader.classes:
            self.grader(images)  # the first answer settles both
        if self.grader.answers != "logits":
            raise InputError(f"{self.grader.name}: this recipe needs a module that answers with logits.")
        if not learn:
            return softmax(self.tuned.logits(images), axis=1), None
        self.tuned.eval()
        for norm in self.norms:  # one image gives one value a feature, which has no spread
            norm.train(len(images) > 1 or not isinstance(norm, nn.BatchNorm1d))
        scores = self.tuned(torch.tensor(images, device=next(self.tuned.parameters()).device))
        self.step(loss := self.loss(scores))
        self.measured = {"tuning_loss": loss.item()}
        return scores.softmax(1).numpy(force=True), None
