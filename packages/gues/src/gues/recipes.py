"""The recipes. Each may edit the images (`generator`), and may either regrade the answers or tune the weights."""

from typing import Literal

from da_core.models.encoder import Encoder
from da_core.settings import Settings
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt


class Finetuning(Settings):
    """Training the whole source network, with the values of the authors' code."""

    epochs: PositiveInt = 200
    warm_up: NonNegativeInt = 10
    batch: int = Field(default=64, ge=2)
    learning_rate: PositiveFloat = 1e-5


class Generator(Settings):
    """GUES, with the values of the authors' code.

    `blend` is `reference` for their 0.8x + 0.2δ, and `sum` for the paper's x + δ. `width` is that of the first layer.
    `mode` picks a control: `shuffled` learns from other images' saliency, `untrained` does not learn, and `fixed`
    has δ = 0.5 and no network.
    """

    mode: Literal["learned", "shuffled", "untrained", "fixed"] = "learned"
    blend: Literal["reference", "sum"] = "reference"
    size: int = Field(default=224, ge=32, le=1024, multiple_of=16)
    width: PositiveInt = 128
    latent: PositiveInt = 10
    divergence_weight: NonNegativeFloat = 1
    reconstruction_weight: NonNegativeFloat = 1e-4
    learning_rate: PositiveFloat = 1.3375e-6


class Regrading(Settings):
    """The default's three steps. They start after `warm_up` images, and learn from the latest `window`.

    `temperature` softens the grader's probabilities before `decide` weighs them, since a shift makes it too sure.
    """

    spots: bool = True
    decide: bool = True
    temperature: PositiveFloat = 3
    warm_up: int = Field(default=32, ge=8, le=64)
    window: int = Field(default=1024, ge=64, le=100_000)


class Tuning(Settings):
    """TENT or SHOT-IM, for a grader whose weights are at hand."""

    method: Literal["tent", "shot"]
    learning_rate: PositiveFloat


class Recipe(Settings):
    """`encoder`, `c` (the head's inverse penalty) and `finetuning` are for `train`.

    `size` stands in for --size, since batch statistics need batches of one shape.
    """

    encoder: Encoder = Encoder(fit="content")
    c: PositiveFloat = 0.01
    finetuning: Finetuning | None = None
    batch: int = Field(default=16, ge=1, le=1024)
    size: int | None = Field(default=None, ge=16, le=4096)
    generator: Generator | None = None
    regrading: Regrading | None = None
    tuning: Tuning | None = None


def _published(generator: Generator | None, tuning: Tuning | None = None) -> Recipe:
    deit = Encoder(name="deit_base_patch16_224.fb_in1k", fit="content")
    return Recipe(encoder=deit, finetuning=Finetuning(), batch=64, size=224, generator=generator, tuning=tuning)


_TENT, _SHOT = Tuning(method="tent", learning_rate=2.5e-4), Tuning(method="shot", learning_rate=1e-3)
RECIPES = {
    "default": Recipe(regrading=Regrading()),
    "paper": _published(Generator()),
    "fixed-map": _published(Generator(mode="fixed")),
    "untrained": _published(Generator(mode="untrained")),
    "shuffled": _published(Generator(mode="shuffled")),
    "tent": _published(None, _TENT),
    "shot": _published(None, _SHOT),
    "gues-tent": _published(Generator(), _TENT),
    "gues-shot": _published(Generator(), _SHOT),
}
OPTIONAL_STAGES = ("generator", "regrading", "tuning")
