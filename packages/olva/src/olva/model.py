"""A trained segmenter with all that it needs to read a scan, and its folder."""

from dataclasses import dataclass, field
from pathlib import Path

import torch
from da_core import AnyPath, Report
from da_core.storage.model_folder import StoredModel, prefixed, under, unpacking

from olva.geometry import Grid
from olva.networks import Segmenter, build
from olva.recipes import Recipe, Structures

METHOD = "olva"


@dataclass(frozen=True)
class Model:
    """`solid` lists the classes whose islands are pruned, and `usual` those that plausibility is averaged over."""

    recipe: Recipe
    grid: Grid
    structures: Structures
    solid: list[int]
    usual: list[int]
    network: Segmenter
    regions: Structures = field(default_factory=dict)

    @classmethod
    def untrained(
        cls,
        recipe: Recipe,
        grid: Grid,
        structures: Structures,
        solid: list[int],
        usual: list[int],
        device: torch.device,
    ) -> "Model":
        network = build(recipe.network, len(structures), grid.size).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return cls(recipe, grid, structures, solid, usual, network)

    @property
    def classes(self) -> int:
        return len(self.structures) + 1

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    def save(self, out: Path, report: Report | None = None) -> None:
        details = {
            "structures": self.structures,
            "regions": self.regions,
            "solid": self.solid,
            "usual": self.usual,
            "grid": self.grid.model_dump(),
            "settings": self.recipe.model_dump(),
        }
        StoredModel(METHOD, details, prefixed("network", self.network.state_dict())).save(out, report)

    @classmethod
    def load(cls, folder: AnyPath, device: torch.device) -> "Model":
        stored = StoredModel.load(folder, METHOD)
        with unpacking(folder):
            details = stored.details
            recipe, grid = Recipe.model_validate(details["settings"]), Grid.model_validate(details["grid"])
            model = cls.untrained(recipe, grid, details["structures"], details["solid"], details["usual"], device)
            model.network.load_state_dict({k: torch.tensor(v) for k, v in under("network", stored.weights).items()})
            model.regions.update(details.get("regions", {}))
        return model
