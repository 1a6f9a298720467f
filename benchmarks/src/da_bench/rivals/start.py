"""What every rival starts from."""

from dataclasses import replace
from typing import Any

from da_core import Method, Predictor
from da_core.data import Array, Labelled
from da_core.models.encoder import Encoder
from da_core.settings import Settings
from fomo_shift.commands import workflow
from fomo_shift.model import Model
from fomo_shift.recipes import HeadSettings


class Start(Settings):
    """As in fomo-shift's recipes."""

    encoder: Encoder = Encoder()
    head: HeadSettings = HeadSettings()


class Rival[P: Predictor](Method[P]):
    def source_model(self, source: Labelled[Any, Array]) -> Model:
        """fomo-shift's own code trains it, so the same data, settings and seed give the same model."""
        settings = self.recipe.model_dump(include=set(Start.model_fields))
        options = replace(self.options, recipe="default", config=None, settings=settings)
        with workflow.job("train", options, {}) as method:
            return method.train(source)
