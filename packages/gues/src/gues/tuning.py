"""TENT (Wang et al., 2021) and SHOT-IM (Liang et al., 2020), online, for those who hold the grader's weights."""

import copy
from collections.abc import Mapping

import torch
from da_core import InputError
from da_core.data import Array
from scipy.special import softmax
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from gues import losses
from gues.answerers import Answerer
from gues.black_box import BlackBox
from gues.descent import Descent
from gues.networks import logits
from gues.recipes import Tuning


class Tuner(Answerer):
    """Tunes a copy: TENT its normalisation scales and shifts, SHOT-IM all but the last linear layer.

    As in both papers, a batch is normalised by its own statistics, and answered by the pass that is learned from.
    A layer that does not track its statistics is left to normalise as it does for prediction.
    """

    def __init__(self, grader: BlackBox, settings: Tuning) -> None:
        super().__init__(grader)
        if not grader.network:
            raise InputError(f"{grader.name}: this recipe needs weights. Give a `gues train` folder or a torch module.")
        self.network, tent = copy.deepcopy(grader.network()).float(), settings.method == "tent"
        kinds = (_BatchNorm, nn.LayerNorm, nn.GroupNorm) if tent else (nn.Linear,)
        if not (layers := [layer for layer in self.network.modules() if isinstance(layer, kinds)]):
            raise InputError(
                f"{grader.name}: has no {'normalisation' if tent else 'linear'} layer. Use another recipe."
            )
        self.network.requires_grad_(not tent)
        for layer in layers if tent else layers[-1:]:
            layer.requires_grad_(tent)
        self.norms = [n for n in self.network.modules() if isinstance(n, _BatchNorm) and n.track_running_stats]
        for norm in self.norms:  # stored statistics become the stream's mean, for `predict`
            norm.momentum = None
            if norm.num_batches_tracked is not None:
                norm.num_batches_tracked.zero_()
        self.loss = losses.entropy if tent else losses.information
        self.descent = Descent(self.network, settings.learning_rate)

    @torch.enable_grad()
    def __call__(self, images: Array, learn: bool) -> tuple[Array, None]:
        if self.grader.calling.answers == "auto" or not self.grader.classes:
            self.grader(images)  # the first answer settles both
        if self.grader.calling.answers != "logits":
            raise InputError(f"{self.grader.name}: this recipe needs a module that answers with logits.")
        if not learn:
            return softmax(logits(self.network, images), axis=1), None
        self.network.eval()
        for norm in self.norms:  # one image gives one value a feature, which has no spread
            norm.train(len(images) > 1 or not isinstance(norm, nn.BatchNorm1d))
        scores = self.network(torch.tensor(images, device=next(self.network.parameters()).device))
        self.descent.step(loss := self.loss(scores))
        self.measured = {"tuning_loss": loss.item()}
        return scores.softmax(1).numpy(force=True), None

    def state(self) -> dict[str, Array]:
        return self.descent.state()

    def restore(self, state: Mapping[str, Array]) -> None:
        self.descent.restore(state)
