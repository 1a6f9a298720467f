"""Fitting any recipe's corrections to two domains' embeddings, for the command and the transformer alike."""

from dataclasses import dataclass

from da_core import Candidate, Options, Verdict
from da_core.data import Array
from da_core.data.samples import require_like_lengths
from da_core.report import Curves
from da_core.verdict import decide

from fomo_shift.default.algorithm import corrections
from fomo_shift.default.label_shift import measure_shift
from fomo_shift.default.moment_matching import match_moments
from fomo_shift.default.partition import Groups, Partition, Probabilities, partition_domains
from fomo_shift.io.slides import Slides, pooled
from fomo_shift.maps import IDENTITY, Map, kind_of
from fomo_shift.recipes import Default, Mmd, Moments


@dataclass(frozen=True)
class Fitted:
    """`correction` is the one among the candidates that the verdict chose."""

    candidates: list[Candidate[Map]]
    correction: Map
    verdict: Verdict
    evidence: dict[str, float | str]
    partition: Partition
    curves: Curves


def fit_adapter(
    target: Array | Slides,
    reference: Array | Slides,
    head: Probabilities | None,
    settings: Default | Moments | Mmd,
    options: Options,
    origin: object = "target",
    groups: tuple[Groups, Groups] = (None, None),
) -> Fitted:
    """Tiles of one slide are not independent, and have no class of their own: the evidence comes from slide means."""
    if not (slides := isinstance(target, Slides)):
        require_like_lengths(pooled(target), pooled(reference), origin)
    partition = partition_domains(pooled(target), pooled(reference), head, options.seed, groups)
    shift, curves, figures = measure_shift(partition), Curves(), dict[str, float]()
    if isinstance(settings, Default):
        candidates, figures = corrections(partition, shift, head, settings, slides)
    else:
        y, x = (rows.sample(options.seed) if isinstance(rows, Slides) else rows for rows in (target, reference))
        if isinstance(settings, Moments):
            name, correction = "moment matching", match_moments(y, x, settings)
        else:
            from fomo_shift.paper.algorithm import match_by_mmd

            name, (correction, curves) = "MMD matching", match_by_mmd(y, x, settings, options)
        change = f"The target is moved by {name}, whatever the kind of shift."
        candidates = [Candidate(name, correction, change, shift.checks(Default().least_shift))]
    correction, verdict = decide(IDENTITY, candidates, isinstance(settings, Default))
    sizes = {"shift": shift.size, "unexplained_shift": shift.unexplained, "p_value": shift.p_value}
    evidence: dict[str, float | str] = {"correction": kind_of(correction), **sizes, **figures}
    return Fitted(candidates, correction, verdict, evidence, partition, curves)
