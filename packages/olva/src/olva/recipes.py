"""The recipes, and the settings that they are made of."""

from typing import Annotated, Literal, Self

from da_core.settings import Settings, Share
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

Structures = dict[str, Annotated[list[int], Field(min_length=1)]]
"""Each structure's name, and its values in the masks. Predictions carry the first value."""

MOST_STRUCTURES = 255


class Slicing(Settings):
    """Scans become square slices of `size` pixels that span `window_mm`, by default the source's field of view."""

    plane: Literal["thickest", "axial", "coronal", "sagittal"] = "thickest"
    size: int = Field(default=128, ge=64, le=512, multiple_of=32)
    window_mm: PositiveFloat | None = None


class Network(Settings):
    """`vae` is the paper's segmenter, `unet` its baseline, and `hybrid` a U-Net that leans on a latent shape prior.

    The hybrid alone has a `width`, which multiplies its channels, and may answer at `full_resolution`.
    """

    kind: Literal["hybrid", "vae", "unet"] = "hybrid"
    latent: int = Field(default=128, ge=2, le=4096)
    width: float = Field(default=1, ge=0.5, le=8)
    full_resolution: bool = False


class Augmentation(Settings):
    """The share of slices that get new intensities for each structure, and a new contrast altogether."""

    repaint: Share = 0.8
    contrast: Share = 0.4
    artefacts: bool = True


class Schedule(Settings):
    """`batch` counts slices of one domain. Adam's rate is constant; Muon's warms up, then falls to zero."""

    steps: PositiveInt
    batch: int = Field(ge=2)
    learning_rate: PositiveFloat
    optimiser: Literal["muon", "adam"] = "muon"


class SelfTraining(Schedule):
    """The default: learn from the model's own target masks, blended with source slices in the target's look.

    `translate` and `blend` are shares of the source slices, which `pairing` chooses. Pseudo-labels ignore voxels whose
    odds are within a factor `doubt` of their threshold. `alpha` weighs latent transport.
    """

    kind: Literal["self-training"] = "self-training"
    rounds: PositiveInt = 2
    pairing: Literal["transport", "random"] = "random"
    blend: Share = 0.7
    translate: Share = 0.6
    doubt: float = Field(default=1.8, ge=1)
    alpha: NonNegativeFloat = 0


class Alignment(Schedule):
    """The paper: train from scratch on source masks, with latent transport weighed by `alpha`."""

    kind: Literal["alignment"] = "alignment"
    alpha: NonNegativeFloat = 10


class Retraining(Schedule):
    """OLVA-1: retrain the source model's latent layers alone. `reconstruction` weighs OLVA-R-1's second decoder."""

    kind: Literal["retraining"] = "retraining"
    alpha: NonNegativeFloat = 10
    reconstruction: NonNegativeFloat = 0


class Recipe(Settings):
    """`beta` weighs the KL term. `target_scans` draws that many at random; `structures` is by default every value.

    `prune` removes small islands of those structures that have none in the source, and `views` averages each
    prediction over turned and zoomed copies. `learning` is the stage that `adapt --labels` adds.
    """

    slicing: Slicing = Slicing()
    structures: Structures = Field(default_factory=dict, max_length=MOST_STRUCTURES)
    network: Network = Network()
    augmentation: Augmentation = Augmentation()
    beta: NonNegativeFloat = 1e-4
    prune: bool = True
    views: bool = True
    source: Schedule
    adaptation: Annotated[SelfTraining | Alignment | Retraining, Field(discriminator="kind")] | None = None
    learning: SelfTraining = SelfTraining(steps=400, batch=4, learning_rate=0.002, translate=0.3)
    target_scans: PositiveInt | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        values = [value for group in self.structures.values() for value in group]
        if 0 in values or len(set(values)) < len(values):
            raise ValueError("structures must not share a value, nor use 0, which is the background")
        if isinstance(self.adaptation, Alignment | Retraining) and self.network.kind != "vae":
            raise ValueError(f"{self.adaptation.kind} needs network.kind = 'vae'")
        return self


_PUBLISHED = Schedule(steps=10_000, batch=64, learning_rate=1e-4, optimiser="adam")
_RETRAINING = _PUBLISHED.model_copy(update={"steps": 1000}).model_dump()


def _published(
    network: Literal["vae", "unet"], adaptation: Alignment | Retraining | None = None, scans: int | None = None
) -> Recipe:
    return Recipe(
        slicing=Slicing(size=256),
        network=Network(kind=network),
        augmentation=Augmentation(repaint=0, contrast=0, artefacts=False),
        beta=0.1,
        prune=False,
        views=False,
        source=_PUBLISHED,
        adaptation=adaptation,
        learning=SelfTraining(**_RETRAINING, translate=0, doubt=1),
        target_scans=scans,
    )


_SMALL = Recipe(
    network=Network(full_resolution=True),
    source=Schedule(steps=1500, batch=8, learning_rate=0.003),
    adaptation=SelfTraining(steps=800, batch=4, learning_rate=0.002, rounds=4),
)
_LARGE = Recipe(
    slicing=Slicing(size=192),
    network=Network(width=2, full_resolution=True),
    source=Schedule(steps=2500, batch=24, learning_rate=0.003),
    adaptation=SelfTraining(steps=1200, batch=12, learning_rate=0.002, rounds=4),
)
RECIPES = {
    "default": _SMALL,  # `large` on a GPU
    "small": _SMALL,
    "large": _LARGE,
    "paper": _published("vae", Alignment(**_PUBLISHED.model_dump())),
    "olva-1": _published("vae", Retraining(**_RETRAINING), scans=1),
    "olva-r-1": _published("vae", Retraining(**_RETRAINING, reconstruction=0.01), scans=1),
    "vae-0": _published("vae"),
    "unet-0": _published("unet"),
}
