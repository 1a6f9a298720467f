"""olva against the paper's step, MONAI's sliding window, and MONAI's and MedPy's surface distances."""

import copy
import io
from dataclasses import replace
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import torch
from da_core import Options
from da_core.data import Array
from da_core.training import Trainer
from olva.metrics import match
from olva.model import Model
from olva.paper.algorithm import align
from olva.preprocessing.geometry import Grid
from olva.preprocessing.slices import Slices, Stack
from olva.recipes import RECIPES, Alignment
from olva.synthetic import LEFT, MODALITIES, RIGHT, WALL, phantom
from olva.training import batch as augmented_batch
from scipy import ndimage

from speed.cases import Case, Contest, close

VALUES = (0, WALL, LEFT, RIGHT)


def step(folder: Path, small: bool) -> Contest:
    """Both sides augment with our code. The answer is how the weights have changed."""
    from speed.plain import olva as plain

    size, batch, steps = (64, 3, 2) if small else (256, 16, 3)
    recipe, settings = RECIPES["paper"], Alignment(steps=steps, batch=batch, learning_rate=1e-4, optimiser="adam")
    source, target = (_slices(modality, size) for modality in ("mr", "ct"))
    grid = Grid.model_construct(size=size)
    torch.manual_seed(0)
    start = Model.untrained(recipe, grid, {str(value): [value] for value in VALUES[1:]}, [], [], torch.device("cpu"))

    def change(network: torch.nn.Module) -> torch.Tensor:
        after, before = (torch.cat([weight.flatten() for weight in n.parameters()]) for n in (network, start.network))
        return (after - before).detach()

    def ours() -> torch.Tensor:
        align(model := copy.deepcopy(start), source, target, settings, Trainer.start(Options(device="cpu")))
        return change(model.network)

    def theirs() -> torch.Tensor:
        network: Any = copy.deepcopy(start.network).to(memory_format=torch.contiguous_format).train()
        optimiser = torch.optim.Adam(network.parameters(), settings.learning_rate)
        torch.manual_seed(0)
        for _ in range(steps):
            (home, masks), (away, _) = (augmented_batch(start, *d.take(d.draw(batch))) for d in (source, target))
            optimiser.zero_grad()
            plain.loss(network, torch.cat([home, away]), masks, settings.alpha, recipe.beta).backward()
            optimiser.step()
        return change(network)

    def passes() -> None:
        network, x = copy.deepcopy(bare), torch.rand(2 * batch, 3, size, size)
        for _ in range(steps):
            code = network.latent(network.features(x))
            network.decode(code.mean[:batch], code).logits.sum().backward()

    bare: Any = start.network
    return Contest(ours, {"plain transcription": theirs}, close(0.01), passes)


def predicting(folder: Path, small: bool) -> Contest:
    """One view on both sides. They resample differently, so the masks need only overlap by 90 in Dice."""
    import olva
    from olva.synthetic import write_scans

    from speed.plain.olva import segment

    write_scans(folder / "source", 4, MODALITIES["mr"], 0)
    settings = {"slicing": {"size": 64 if small else 128}, "source": {"steps": 80}, "views": False, "prune": False}
    settings |= {"augmentation": {"contrast": 0, "repaint": 0}}
    model: Any = olva.train(folder / "source", options=Options(settings=settings, device="cpu"))
    voxels, _, affine = phantom(MODALITIES["mr"], 99)
    zoom = np.divide((64, 64, 8) if small else (512, 512, 300), voxels.shape)
    large = ndimage.zoom(voxels.astype("f4"), zoom, order=1, mode="nearest", grid_mode=True).astype("i2")
    nibabel.Nifti1Image(large, affine @ np.diag([*1 / zoom, 1])).to_filename(scan := folder / "scan.nii.gz")

    def read(file: Path) -> Array:
        return np.asarray(nibabel.Nifti1Image.from_filename(file).dataobj)

    def ours() -> Array:
        olva.predict(model, scan, folder / "masks", options=Options(overwrite=True, device="cpu"))
        return read(folder / "masks" / scan.name)

    def theirs() -> Array:
        values = [0, *(group[0] for group in model.structures.values())]
        segment(model.network.eval(), scan, out := folder / "theirs.nii.gz", model.grid, values)
        return read(out)

    def overlap(a: Array, b: Array) -> bool:
        return bool(2 * np.count_nonzero((a == b) & (a > 0)) > 0.9 * (np.count_nonzero(a) + np.count_nonzero(b)))

    return Contest(ours, {"MONAI": theirs}, overlap)


def distances(folder: Path, small: bool) -> Contest:
    """MedPy and we pool both directions before the percentile. MONAI's own distances are pooled likewise."""
    from medpy.metric import binary

    from speed.plain.olva import monai

    side, spacing = 32 if small else 256, (0.8, 0.8, 1.2)
    a, b = (phantom(replace(MODALITIES["mr"], shape=(side,) * 3), seed)[1] == LEFT for seed in (0, 1))

    def ours() -> tuple[float, float] | None:
        found = match(a, b, np.diag([*spacing, 1]))
        return (found.assd_mm, found.hd95_mm) if found else None

    def by_monai() -> tuple[float, float]:
        pair = torch.from_numpy(a), torch.from_numpy(b)
        _, both, _ = monai().metrics.utils.get_edge_surface_distance(*pair, spacing=spacing, symmetric=True)
        pooled: Array = np.concatenate(both)
        return pooled.mean(), np.percentile(pooled, 95)

    return Contest(ours, {"MONAI": by_monai, "MedPy": lambda: (binary.assd(a, b, spacing), binary.hd95(a, b, spacing))})


def _slices(modality: str, size: int) -> Slices:
    image, mask, _ = phantom(replace(MODALITIES[modality], shape=(size, size, 16)), 0)
    slices = torch.from_numpy((image - image.mean()) / image.std()).permute(2, 0, 1)
    return Slices(
        [Stack(slices[:, None], 1, torch.from_numpy(np.searchsorted(VALUES, mask)).permute(2, 0, 1))], io.BytesIO()
    )


CASES = [
    Case("olva/predict", "512 × 512 × 300 voxels, from NIfTI file to mask file", predicting, ratio=2),
    Case("olva/step", "3 steps of the paper with augmentation, 16 slices of 256 px a domain", step, ratio=2),
    Case("olva/distances", "ASSD and HD95 of two 256³ masks", distances, ratio=2),
]
