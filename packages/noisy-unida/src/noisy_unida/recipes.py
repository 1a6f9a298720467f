"""The recipes. Each picks from three stages: cleaning the labels, training two heads, and matching prototypes."""

from typing import Literal, Self

from da_core.models.encoder import Encoder
from da_core.settings import Settings
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator


class Divergence(Settings):
    """Divergence optimisation, with the values of the authors' code.

    `noise_rate` (ρ) is estimated unless given. `threshold` (δ) is log C unless given, and `margin` (m) is 1, or δ/2 if
    that is less, as it is below eight classes. `finetune` trains the encoder when the input is images; otherwise G is a
    linear layer on the embeddings, or an MLP of width `hidden`. `confidence` is the source-only model's threshold.
    """

    steps: PositiveInt = 5000
    warm_up: NonNegativeInt = 100
    batch: int = Field(default=36, ge=2)
    learning_rate: PositiveFloat = 0.01
    feature_rate: NonNegativeFloat = 0.1
    agreement_weight: NonNegativeFloat = 0.1
    target_weight: NonNegativeFloat = 0.05
    repeats: NonNegativeInt = 4
    noise_rate: float | None = Field(default=None, ge=0, lt=1)
    threshold: PositiveFloat | None = None
    margin: NonNegativeFloat | None = None
    finetune: bool = True
    hidden: PositiveInt | None = None
    confidence: float = Field(default=0.5, ge=0, le=1)


class Matching(Settings):
    """Matching prototypes. `reach` is the weight of a sample's neighbours; `rounds` refine the estimated shift."""

    reach: float = Field(default=0.9, ge=0, lt=1)
    rounds: NonNegativeInt = 2


class Recipe(Settings):
    """With `matching`, prototypes decide; without it, the two heads do. `relabel` trains on the cleaned labels.

    `tables` is the format of the tables in the model folder.
    """

    encoder: Encoder = Encoder()
    relabel: bool = True
    divergence: Divergence | None = None
    matching: Matching | None = None
    tables: Literal["csv", "xlsx"] = "csv"

    @model_validator(mode="after")
    def _decides(self) -> Self:
        if not (self.divergence or self.matching):
            raise ValueError("a recipe needs `divergence`, `matching` or both")
        return self


RECIPES = {
    "default": Recipe(matching=Matching()),
    "paper": Recipe(encoder=Encoder(name="resnet50.tv_in1k"), relabel=False, divergence=Divergence()),
    "divergence": Recipe(divergence=Divergence(steps=1000, finetune=False), matching=Matching()),
}
