"""A segmenter with all that it needs to read a scan: from the scan to its mask, and how far that can be trusted."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from da_core import InputError, Predictor
from da_core.console import notes, progress
from da_core.data import Array
from da_core.models.devices import pick_device
from da_core.storage.cache import fingerprint
from da_core.storage.model_folder import State, StoredModel, prefixed, under
from nibabel.nifti1 import Nifti1Image
from torch import Tensor

from olva.default.locating import is_too_long, located
from olva.default.networks import Hybrid
from olva.default.postprocessing import averaged_views, pruned
from olva.default.sliding_window import Prediction, search
from olva.io.bundles import channel_count, files_of
from olva.io.layouts import Scans
from olva.io.nifti import Volume
from olva.io.structures import to_values
from olva.paper.networks import Output, Segmenter, UNet, Vae
from olva.preprocessing.augmentation import one_hot
from olva.preprocessing.geometry import Axes, Grid, Window
from olva.preprocessing.intensities import channels_of, image_of
from olva.preprocessing.slices import Stack
from olva.preprocessing.statistics import statistics
from olva.recipes import Recipe, Structures

PUBLISHED = {"vae": Vae, "unet": UNet}


@dataclass(frozen=True)
class Model(Predictor):
    """`solid` lists the classes whose islands are pruned, and `usual` those that plausibility is averaged over."""

    recipe: Recipe
    grid: Grid
    structures: Structures
    solid: list[int]
    usual: list[int]
    network: Segmenter
    regions: Structures = field(default_factory=dict)
    _statistics: dict[str, Array] = field(default_factory=dict, repr=False)

    @classmethod
    def untrained(
        cls, recipe: Recipe, grid: Grid, names: Structures, solid: list[int], usual: list[int], device: torch.device
    ) -> Self:
        wanted, sizes = recipe.network, (len(names), grid.size, recipe.network.latent, grid.channels)
        network = (
            PUBLISHED[wanted.kind](*sizes)
            if wanted.kind in PUBLISHED
            else Hybrid(*sizes, wanted.width, wanted.full_resolution)
        )
        return cls(recipe, grid, names, solid, usual, network.to(device).to(memory_format=torch.channels_last))

    @classmethod
    def restore(cls, stored: StoredModel) -> Self:
        details = stored.details
        recipe, grid = Recipe.model_validate(details["settings"]), Grid.model_validate(details["grid"])
        cpu = torch.device("cpu")
        model = cls.untrained(recipe, grid, details["structures"], details["solid"], details["usual"], cpu)
        model.network.load_state_dict({k: torch.tensor(v) for k, v in under("network", stored.weights).items()})
        return replace(model, regions=details.get("regions", {}))

    def state(self) -> State:
        details = {name: getattr(self, name) for name in ("structures", "regions", "solid", "usual")}
        details |= {"grid": self.grid.model_dump(), "settings": self.recipe.model_dump()}
        return details, prefixed("network", self.network.state_dict())

    @property
    def classes(self) -> int:
        return len(self.structures) + 1

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    def predict(self, data: Scans, device: str = "auto") -> "Masks":
        self.network.to(pick_device(device))
        scans = [self.opened(file) for file in data.items]

        def segmented(row: int) -> Mask:
            mask, plausibility = self.segment(scans[row])
            return Mask(scans[row].mask_image(mask), plausibility)

        return Masks(self, scans, segmented)

    def embed(self, data: Scans, device: str = "auto") -> Array:
        """Statistics of each scan's intensities. Those of a scan that was segmented are known already."""
        for file in data.items:
            if fingerprint(files_of(file)) not in self._statistics:
                self._read(self.opened(file))
        return np.array([self._statistics[fingerprint(files_of(file))] for file in data.items])

    def opened(self, file: Path) -> Volume:
        if (count := channel_count(file)) != self.grid.channels:
            raise InputError(
                f"{file}: has {count} channel(s), but the model takes {self.grid.channels}. Give each as a file."
            )
        return Volume.open(file)

    def segment(self, scan: Volume) -> tuple[Array, float]:
        """The mask in the scan's own shape and the model's label values, and the plausibility of its first window."""
        mask, plausibilities = np.zeros(scan.shape, np.uint8), []
        for window, stack in self.windows(scan):
            found = self.predict_slices(stack, views=self.recipe.views)
            np.copyto(mask, window.axes.turn_back(window.restore(found.probabilities)), where=mask == 0)
            plausibilities.append(found.plausibility)
        if np.ptp(window.axes.spacing[1:]) > window.axes.spacing[0] + window.grid.pixel_mm:
            notes.warning("%s: its thick slices lie across the model's plane, so expect a coarse mask", scan.path)
        if window.length < window.axes.extent[0]:
            notes.info(
                "%s: only the %.0f mm that look like the source's part of the body are segmented",
                scan.path,
                window.length,
            )
        return to_values(mask, self.structures), plausibilities[0]

    def windows(self, scan: Volume) -> Iterator[tuple[Window, Stack]]:
        """The windows that hold a scan's anatomy, the most plausible first, each with its slices."""
        centred, channels = Window.centred(scan, self.grid), self._read(scan)
        shaped = self.solid if self.recipe.prune else range(self.classes)

        def across(start: Window) -> Iterator[tuple[Window, Stack]]:
            found = search(start, channels, self.predict_slices, shaped, scan.path) if start.play.any() else [start]
            return ((window, Stack(image_of(channels, window), window.gap)) for window in found)

        if self.solid and is_too_long(centred):
            centred = replace(centred, span=located(*next(across(centred)), self.predict_slices, self.solid).span)
        return across(centred)

    def _read(self, scan: Volume) -> list[Array]:
        channels = channels_of(scan, axes := Axes.of(scan, self.grid.frame))
        self._statistics[fingerprint(files_of(scan.path))] = np.hstack([statistics(c, axes.spacing) for c in channels])
        return channels

    def answer(self, x: Tensor, views: bool) -> tuple[Tensor, Output]:
        """The probabilities for a batch of triples, and what the network gave for its plain view."""
        p = self.network.probabilities((output := self.network(x)).logits, self.grid.size)
        return averaged_views(self.network, x, p) if views else p, output

    @torch.no_grad()
    def predict_slices(self, stack: Stack, rows: Tensor | None = None, views: bool = False) -> Prediction:
        """Plausibility is the soft Dice between the mask and the shape that the latent code draws, over structures."""
        network, size, batch = self.network.eval(), self.grid.size, 8 if self.device.type == "cpu" else 64
        rows = torch.arange(len(stack.image)) if rows is None else rows
        probabilities, codes = torch.empty(len(rows), self.classes, size, size), []
        shared, total = torch.zeros(2, self.classes)
        for part, place in zip(rows.split(batch), probabilities.split(batch), strict=True):
            p, output = self.answer(stack.triples(part).to(self.device), views)
            mask, shape = one_hot(p.max(1).indices, self.classes), network.probabilities(output.shape, size)
            place.copy_(p)
            shared += (mask * shape).sum((0, 2, 3)).cpu()
            total += (mask + shape).sum((0, 2, 3)).cpu()
            codes.append(output.code.mean.cpu())
        by_class = 200 * shared / total.clamp(min=1)
        plausibility = float(by_class[self.usual].mean())
        return Prediction(pruned(probabilities, self.solid), plausibility, by_class, torch.cat(codes))


class Mask(NamedTuple):
    image: Nifti1Image
    plausibility: float


@dataclass(frozen=True)
class Masks:
    """One `Mask` a scan, made each time that it is read, so that memory does not grow with the number of scans."""

    model: Model
    scans: list[Volume]
    make: Callable[[int], Mask]

    def __len__(self) -> int:
        return len(self.scans)

    def __getitem__(self, row: int) -> Mask:
        return self.make(row)

    def __iter__(self) -> Iterator[Mask]:
        return (self[row] for row in progress(range(len(self)), "segmenting"))
