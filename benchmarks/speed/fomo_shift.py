"""fomo-shift against POT, skada and the report's training loop, on synthetic embeddings."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from da_core import Options
from da_core.data import Array
from da_core.data.chunks import chunks
from da_core.threads import single_threaded_blas
from fomo_shift.paper.algorithm import match_by_mmd
from fomo_shift.paper.networks import LinearAdapter
from fomo_shift.recipes import Mmd

from speed.cases import Case, Contest, Work, close
from speed.plain import fomo_shift as plain

CLASSES = 10


def domains(rows: int, width: int) -> tuple[Array, Array, Array, Array]:
    """Reference rows, target rows and the classes of each. The target is stretched, and each class of it moved."""
    random = np.random.default_rng(0)
    means = random.standard_normal((CLASSES, width), np.float32) * 4 / width**0.5
    moved = means + 0.4 * random.standard_normal(width, np.float32) + 0.6 * random.permutation(means.T).T
    labels, (reference, target) = random.integers(CLASSES, size=(2, rows)), np.empty((2, rows, width), np.float32)
    for domain, centres, classes in zip((reference, target), (means, moved), labels, strict=True):
        random.standard_normal(dtype=np.float32, out=domain)
        domain += centres[classes]
    target *= random.uniform(0.8, 1.2, width).astype(np.float32)
    return reference, target, labels[0], labels[1]


def monge(folder: Path, small: bool) -> Contest:
    import ot
    import skada

    reference, target, _, _ = domains(*_size(small))
    peers = {
        "POT": lambda: ot.da.LinearTransport().fit(Xs=target, Xt=reference).transform(Xs=target),
        "skada": _skada(skada.LinearOTMappingAdapter(), target, reference),
    }
    return Contest(_closed_form("monge", target, reference), peers, close(1e-3), _products(target, reference))


def coral(folder: Path, small: bool) -> Contest:
    """skada leaves the rows centred, and ours moves them onto the reference's mean."""
    import skada

    reference, target, _, _ = domains(*_size(small))
    return Contest(
        _closed_form("coral", target, reference),
        {"skada": _skada(skada.CORALAdapter(reg=None), target, reference)},
        lambda ours, theirs: close(1e-3)(ours - reference.mean(0), theirs - theirs.mean(0)),
        _products(target, reference),
    )


def default(rows: int) -> Callable[[Path, bool], Contest]:
    """From a labelled source to the target's classes. The methods differ, so ours must be as accurate, to a point."""

    def prepare(folder: Path, small: bool) -> Contest:
        import fomo_shift
        import skada
        from da_core.models.logistic import fit_logistic

        reference, target, classes, truth = domains(*((400, 128) if small else (rows, 768)))
        both, domain = np.vstack([reference, target]), np.repeat([1, -1], len(target))

        def ours() -> Array:
            adapted = fomo_shift.adapt((reference, classes), target).predictor
            return fomo_shift.predict(adapted, target).labels.astype(int)

        def theirs() -> Array:
            moved = skada.SubspaceAlignmentAdapter(20).fit_transform(both, sample_domain=domain)
            return fit_logistic(moved[domain > 0], classes, CLASSES, 0.1)(moved[domain < 0]).argmax(1)

        peers = {
            "skada's subspace alignment": theirs,
            "skada's subspace alignment on one thread": single_threaded_blas()(theirs),
        }
        return Contest(ours, peers, lambda a, b: bool(np.mean(a == truth) >= np.mean(b == truth) - 0.01))

    return prepare


def mmd(folder: Path, small: bool) -> Contest:
    steps, batch, width = (12, 32, 16) if small else (100, 256, 384)
    reference, target, _, _ = domains(8 * batch, width)
    settings = Mmd(steps=steps, batch=batch, learning_rate=1e-3)

    def ours() -> Array:
        return match_by_mmd(target, reference, settings, Options(device="cpu"))[0](target[:batch]) - target[:batch]

    def theirs() -> Array:
        torch.manual_seed(0)
        centre, scale = reference.mean(0), np.sqrt(reference.var(0).mean())
        x, y = (torch.from_numpy((rows - centre) / scale) for rows in (reference, target))
        batches = ((x[torch.randperm(len(x))[:batch]], y[torch.randperm(len(y))[:batch]]) for _ in range(steps))
        matrix, bias = plain.train(LinearAdapter(width).matrix.detach(), batches, 1e-3)
        return (y[:batch] @ matrix + bias).numpy() * scale + centre - target[:batch]

    def products() -> None:
        """The map and its gradient; the adapted rows against both batches, and the gradient of that."""
        y, pooled, matrix = torch.from_numpy(target[:batch]), torch.from_numpy(target[: 2 * batch]), torch.eye(width)
        for _ in range(steps):
            y.T @ (y @ matrix @ pooled.T @ pooled)

    return Contest(ours, {"plain transcription": theirs}, close(1e-3), products)


def _size(small: bool) -> tuple[int, int]:
    return (2000, 24) if small else (50_000, 768)


def _closed_form(recipe: str, target: Array, reference: Array) -> Work:
    """Without shrinkage, as the peers have none."""
    from fomo_shift import FomoShift

    return lambda: FomoShift(recipe, {"shrinkage": 0}).fit(target, reference=reference).transform(target)


def _skada(adapter: object, target: Array, reference: Array) -> Work:
    """skada moves its source onto its target, so the roles are swapped. Stacking its input is not timed."""
    from sklearn.base import clone

    rows, domain = np.vstack([target, reference]), np.repeat([1, -1], [len(target), len(reference)])
    return lambda: clone(adapter).fit_transform(rows, sample_domain=domain)[: len(target)]


def _products(target: Array, reference: Array) -> Work:
    """Half a product for each covariance, one eigendecomposition, and one product to apply the map."""

    def work() -> None:
        square, _ = (sum(rows[part].T @ rows[part] for part in chunks(rows)) for rows in (target, reference))
        target @ np.linalg.eigh(square)[1]

    return work


CASES = [
    Case("fomo-shift/monge", "Monge map, fit and transform, 50,000 × 768 a domain", monge, ratio=2),
    Case("fomo-shift/coral", "CORAL, the same", coral, ratio=2),
    Case("fomo-shift/default-small", "the whole default `adapt` and `predict`, 1,200 × 768", default(1200), ratio=2),
    Case("fomo-shift/default-large", "the same, 50,000 × 768", default(50_000), ratio=2),
    Case("fomo-shift/mmd", "100 MMD steps with bandwidth search, 256 × 384 a domain", mmd, ratio=2),
]
