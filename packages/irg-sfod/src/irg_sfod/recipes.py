"""The settings of `train` and `adapt`, and the named recipes. Defaults here are the `default` recipe's."""

from typing import Annotated, Literal

from da_core.settings import Settings, Share
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

# Training has diverged if more than this share of its steps were not finite.
MOST_SKIPPED = 0.1


class Optimiser(Settings):
    """After a warm-up, `cosine` falls to zero, and `drop` falls tenfold at five sevenths of the steps."""

    kind: Literal["adamw", "sgd"] = "adamw"
    rate: PositiveFloat = 1e-3
    decay: NonNegativeFloat = 0.05
    schedule: Literal["cosine", "constant", "drop"] = "cosine"


class Views(Settings):
    """How images vary in training. `zoom` is the largest factor, in or out; `colour` includes blur.

    With `crop`, where objects are small, each image of a batch makes way for two crops.
    """

    flip: bool = True
    zoom: Annotated[float, Field(ge=1, le=4)] = 1.4
    colour: bool = True
    erase: bool = False
    crop: bool = True


class Training(Settings):
    """`backbone` is a timm ResNet or a folder that holds one. `size` is the shorter side.

    Unset, `size` suits the boxes, and `steps` is 400, or 800 on crops.
    """

    architecture: Literal["slim", "c4"] = "slim"
    backbone: str = "resnet18.a1_in1k"
    size: Annotated[int, Field(ge=32, le=4096)] | None = None
    steps: PositiveInt | None = None
    batch: PositiveInt = 4
    optimiser: Optimiser = Optimiser()
    views: Views = Views()


class Labels(Settings):
    """Which of the teacher's detections become pseudo-labels.

    Those above a threshold are objects. The `fixed` rule uses `threshold`. The `per-class` rule sets one for each
    class, to pass `share` of the objects that the teacher's scores add up to, if that is at least `least`. Those
    from `unsure` up to the threshold count neither as objects nor as background.
    """

    rule: Literal["fixed", "per-class"] = "per-class"
    threshold: Share = 0.9
    share: Annotated[float, Field(gt=0, le=1)] = 0.55
    least: PositiveInt = 20
    unsure: Share = 0.2


class Graph(Settings):
    """The weights of the two graph losses, and how many of the teacher's proposals a graph joins."""

    distillation: NonNegativeFloat = 1
    contrast: NonNegativeFloat = 0.1
    proposals: PositiveInt = 32


_WITHOUT_GRAPH = Graph(distillation=0, contrast=0)


class Teaching(Settings):
    """An epoch has `steps` steps or, at 0, one pass over the images. `keep` is the decay of the EMA teacher."""

    epochs: Annotated[int, Field(ge=0)] = 1
    steps: Annotated[int, Field(ge=0)] = 300
    batch: PositiveInt = 4
    keep: Share = 0.15
    optimiser: Optimiser = Optimiser(rate=2e-4)
    views: Views = Views(zoom=1.6)
    labels: Labels = Labels()
    graph: Graph = _WITHOUT_GRAPH

    @property
    def as_published(self) -> bool:
        """Whether the paper's algorithm serves: one threshold, nothing unsure, and views that are not zoomed."""
        return self.labels.rule == "fixed" and self.labels.unsure >= self.labels.threshold and self.views.zoom == 1


class Recipe(Settings):
    """`contrast` corrects the input, and AdaBN the first `statistics` stages. They and the checks use `survey` images.

    A target that has moved by less than `shift` is left alone; at 0, none is. With `--labels`, `learning` follows
    `teaching`, and each of its steps takes a batch of labelled images and a batch of the others.
    """

    training: Training = Training()
    shift: Share = 0.25
    contrast: bool = True
    statistics: Annotated[int, Field(ge=0, le=5)] = 2
    teaching: Teaching = Teaching()
    learning: Teaching = Teaching(epochs=2, steps=60, batch=2, keep=0)
    survey: Annotated[int, Field(ge=16)] = 128
    fall_back: bool = True


_SGD = Optimiser(kind="sgd", rate=1e-3, decay=1e-4, schedule="constant")
_PAPER = Recipe(
    training=Training(
        architecture="c4",
        backbone="resnet50.tv_in1k",
        size=600,
        steps=70_000,
        batch=1,
        optimiser=_SGD.model_copy(update={"schedule": "drop"}),
        views=Views(zoom=1, colour=False, crop=False),
    ),
    shift=0,
    contrast=False,
    statistics=0,
    teaching=Teaching(
        epochs=10,
        steps=0,
        batch=1,
        keep=0.9,
        optimiser=_SGD,
        views=Views(flip=False, zoom=1, erase=True, crop=False),
        labels=Labels(rule="fixed", threshold=0.9, unsure=1),
        graph=Graph(distillation=1, contrast=1, proposals=300),
    ),
    fall_back=False,
)
_NO_GRAPH = _PAPER.teaching.model_copy(update={"graph": _WITHOUT_GRAPH})
RECIPES = {"default": Recipe(), "paper": _PAPER, "mean-teacher": _PAPER.model_copy(update={"teaching": _NO_GRAPH})}
