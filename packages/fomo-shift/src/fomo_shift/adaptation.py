"""Fitting any recipe's adapter: weigh the evidence, find the correction, and give the verdict."""

from dataclasses import dataclass

from da_core import Options
from da_core.data import Array
from da_core.report import Curves, Verdict

from fomo_shift.evidence import Evidence, weigh
from fomo_shift.guarded import Choice, choose
from fomo_shift.maps import Identity, Map, kind_of
from fomo_shift.moments import match_moments
from fomo_shift.recipes import Guarded, Mmd, Moments
from fomo_shift.survey import Probabilities, Survey


@dataclass(frozen=True)
class Fitted:
    correction: Map
    reason: str
    figures: dict[str, float | str]
    survey: Survey
    curves: Curves

    @property
    def verdict(self) -> Verdict:
        return "unchanged" if isinstance(self.correction, Identity) else "adapted"


def fit_adapter(
    target: Array,
    reference: Array,
    survey: Survey,
    head: Probabilities | None,
    settings: Guarded | Moments | Mmd,
    options: Options,
) -> Fitted:
    """The evidence comes from the `survey`, and so does the default recipe's correction."""
    evidence, curves = weigh(survey), Curves()
    if isinstance(settings, Guarded):
        choice = choose(survey, evidence, head, settings)
    elif isinstance(settings, Moments):
        choice = _unguarded(match_moments(target, reference, settings), evidence)
    else:
        from fomo_shift.mmd import match_by_mmd

        correction, curves = match_by_mmd(target, reference, settings, options)
        choice = _unguarded(correction, evidence)
    figures: dict[str, float | str] = {
        "correction": kind_of(choice.correction),
        "shift": evidence.shift,
        "unexplained_shift": evidence.unexplained,
        "p_value": evidence.p_value,
        **choice.rehearsal,
    }
    return Fitted(choice.correction, choice.reason, figures, survey, curves)


def _unguarded(correction: Map, evidence: Evidence) -> Choice:
    doubt = evidence.doubt(Guarded().least_shift)
    opinion = f"The default recipe would have left the model alone. {doubt}" if doubt else evidence.finding
    return Choice(correction, f"This recipe always applies its map. {opinion}")
