"""The recipes, and the settings that they are made of."""

from typing import Literal

from da_core.models.encoder import Encoder
from da_core.settings import Settings
from pydantic import Field, PositiveFloat, PositiveInt


class Default(Settings):
    """The default: correct only what no label shift explains.

    `least_shift` is in within-class standard deviations a coordinate; anything smaller is left alone. Without
    `by_class`, the correction is one translation.
    """

    kind: Literal["guarded"] = "guarded"
    least_shift: float = Field(default=0.15, ge=0)
    by_class: bool = True


class Moments(Settings):
    """A closed form. Without `shrinkage`, each covariance gets the oracle-approximating amount."""

    kind: Literal["moments"] = "moments"
    form: Literal["mean", "per-coordinate", "coral", "monge"]
    shrinkage: float | None = Field(default=None, ge=0, le=1)


class Mmd(Settings):
    """The report's method. Without `learning_rate`, it is 1e-3 up to 500 columns and 1e-4 above."""

    kind: Literal["mmd"] = "mmd"
    network: Literal["linear", "low-rank", "mlp"] = "linear"
    rank: PositiveInt = 16
    hidden: PositiveInt = 256
    bandwidth: Literal["dynamic", "fixed", "multiple"] = "dynamic"
    clusters: PositiveInt = 1
    steps: PositiveInt = 1000
    batch: int = Field(default=256, ge=2)
    learning_rate: PositiveFloat | None = None


class HeadSettings(Settings):
    """The head trained on the source. `c` is the logistic head's inverse penalty; `epochs` is for attention."""

    pooling: Literal["mean", "attention"] = "mean"
    c: PositiveFloat = 0.1
    epochs: PositiveInt = 20


class Recipe(Settings):
    adapter: Default | Moments | Mmd = Field(discriminator="kind")
    encoder: Encoder = Encoder()
    head: HeadSettings = HeadSettings()


RECIPES = {
    "default": Recipe(adapter=Default()),
    "translation": Recipe(adapter=Default(by_class=False)),
    "paper": Recipe(adapter=Mmd()),
    "low-rank": Recipe(adapter=Mmd(network="low-rank")),
    "mlp": Recipe(adapter=Mmd(network="mlp")),
    "clusters": Recipe(adapter=Mmd(clusters=8)),
    "fixed-bandwidth": Recipe(adapter=Mmd(bandwidth="fixed")),
    "multiple-bandwidths": Recipe(adapter=Mmd(bandwidth="multiple")),
    "mean": Recipe(adapter=Moments(form="mean")),
    "per-coordinate": Recipe(adapter=Moments(form="per-coordinate")),
    "coral": Recipe(adapter=Moments(form="coral")),
    "monge": Recipe(adapter=Moments(form="monge")),
}
