"""The report's method: train an adapter, from the identity, to bring MMD between the domains down."""

import numpy as np
import torch
from da_core import InputError, Options
from da_core.data import Array
from da_core.data.chunks import sample_rows, spread
from da_core.report import Curves
from da_core.training import Trainer
from torch import Tensor, nn

from fomo_shift.clustering import kmeans
from fomo_shift.maps import Map
from fomo_shift.paper.losses import choose_bandwidths, mmd2
from fomo_shift.paper.networks import LinearAdapter, MlpAdapter
from fomo_shift.recipes import Mmd

REFRESH_STEPS = 10
# Training draws its batches from this many values a domain (256 MB), however large the files are.
POOL_VALUES = 2**26


def match_by_mmd(target: Array, reference: Array, settings: Mmd, options: Options) -> tuple[Map, Curves]:
    random, width = np.random.default_rng(options.seed), target.shape[1]
    pools = [sample_rows(domain, POOL_VALUES // width, random) for domain in (reference, target)]
    trainer = Trainer.start(options, settings, *pools)
    centre, scale = spread(pools[0])
    x, y = (torch.from_numpy(pool - centre).div_(scale).to(trainer.device) for pool in pools)
    groups = _paired_rows(pools[0], pools[1], settings.clusters, options.seed)
    rank = settings.rank if settings.network == "low-rank" else None
    adapter = MlpAdapter(width, settings.hidden) if settings.network == "mlp" else LinearAdapter(width, rank)
    rate = settings.learning_rate or (1e-3 if width <= 500 else 1e-4)
    optimiser = torch.optim.Adam(adapter.to(trainer.device).parameters(), rate, fused=True)
    bandwidths = nn.Module()  # a module, so that checkpoints hold them
    shape = (len(groups), 7 if settings.bandwidth == "multiple" else 1)
    bandwidths.register_buffer("values", current := torch.ones(shape, device=trainer.device))
    batch = max(settings.batch // len(groups), 2)

    def step(index: int) -> dict[str, Tensor]:
        losses = []
        for group, (in_x, in_y) in enumerate(groups):
            home, moved = x[_draw(in_x, batch)], adapter(y[_draw(in_y, batch)])
            if index == 0 or (index % REFRESH_STEPS == 0 and settings.bandwidth != "fixed"):
                current[group] = choose_bandwidths(home, moved, settings.bandwidth)
            losses.append(mmd2(home, moved, current[group]).mean())
        optimiser.zero_grad()
        (loss := torch.stack(losses).mean()).backward()
        optimiser.step()
        return {"mmd2": loss, "bandwidth": current.median()}

    trainer.run("adapter", step, settings.steps, [adapter, optimiser, bandwidths])
    return adapter.export(centre, scale), trainer.curves


def _paired_rows(x: Array, y: Array, count: int, seed: int) -> list[tuple[Tensor, Tensor]]:
    """The rows of each domain in each pooled cluster that holds both. Clusters are merged until one does."""
    if min(len(x), len(y)) < 2:
        raise InputError("MMD needs at least two rows in each domain. Add data.")
    labels = kmeans(np.vstack([x, y]), count, seed) if count > 1 else np.zeros(len(x) + len(y), int)
    in_x, in_y = torch.from_numpy(labels).split([len(x), len(y)])
    pairs = [(torch.where(in_x == label)[0], torch.where(in_y == label)[0]) for label in range(count)]
    return [pair for pair in pairs if min(map(len, pair)) >= 2] or _paired_rows(x, y, count // 2, seed)


def _draw(rows: Tensor, count: int) -> Tensor:
    """Without replacement. From a large pool, dropping the odd repeat is far cheaper than a shuffle."""
    if len(rows) > 100 * count:
        return rows[torch.randint(len(rows), (count,)).unique()]
    return rows[torch.randperm(len(rows))[:count]]
