"""Fitting any recipe's adapter: measure_shift the evidence, find the correction, and give the verdict."""

from dataclasses import dataclass

from da_core import Options
from da_core.data import Array
from da_core.report import Curves, Verdict

from fomo_shift.default.algorithm import Choice, choose
from fomo_shift.default.label_shift import Evidence, measure_shift
from fomo_shift.default.moment_matching import match_moments
from fomo_shift.default.partition import Partition, Probabilities
from fomo_shift.maps import Identity, Map, kind_of
from fomo_shift.recipes import Default, Mmd, Moments


@dataclass(frozen=True)
class Fitted:
    correction: Map
    reason: str
    figures: dict[str, float | str]
    partition: Partition
    curves: Curves

    @property
    def verdict(self) -> Verdict:
        return "unchanged" if isinstance(self.correction, Identity) else "adapted"


def fit_adapter(
    target: Array,
    reference: Array,
    partition: Partition,
    head: Probabilities | None,
    settings: Default | Moments | Mmd,
    options: Options,
) -> Fitted:
    """The evidence comes from the `partition`, and so does the default recipe's correction."""
    evidence, curves = measure_shift(partition), Curves()
    if isinstance(settings, Default):
        choice = choose(partition, evidence, head, settings)
    elif isinstance(settings, Moments):
        choice = _untested(match_moments(target, reference, settings), evidence)
    else:
        from fomo_shift.paper.algorithm import match_by_mmd

        correction, curves = match_by_mmd(target, reference, settings, options)
        choice = _untested(correction, evidence)
    figures: dict[str, float | str] = {
        "correction": kind_of(choice.correction),
        "shift": evidence.shift,
        "unexplained_shift": evidence.unexplained,
        "p_value": evidence.p_value,
        **choice.rehearsal,
    }
    return Fitted(choice.correction, choice.reason, figures, partition, curves)


def _untested(correction: Map, evidence: Evidence) -> Choice:
    doubt = evidence.doubt(Default().least_shift)
    opinion = f"The default recipe would have left the model alone. {doubt}" if doubt else evidence.finding
    return Choice(correction, f"This recipe always applies its map. {opinion}")
