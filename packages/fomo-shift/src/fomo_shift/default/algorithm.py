"""The default recipe: is there a shift that no class mix explains, and which correction does it call for?"""

from dataclasses import replace

import numpy as np
from da_core import Candidate, Check
from da_core.data import Array

from fomo_shift.default.consensus import find_consensus
from fomo_shift.default.constellation import fit_constellation, rigidity
from fomo_shift.default.distillation import distil
from fomo_shift.default.label_shift import LEAST_SAMPLES, SIGNIFICANCE, Shift, measure_shift
from fomo_shift.default.neighbours import match_neighbours
from fomo_shift.default.outliers import familiar
from fomo_shift.default.partition import Logits, Partition, Probabilities
from fomo_shift.maps import IDENTITY, Map, Translation
from fomo_shift.recipes import Default

LEAST_FAMILIAR, LEAST_MISFIT_REMOVED, LEAST_RIGIDITY, SLACK = 0.2, 0.75, 0.9, 0.5


def corrections(
    partition: Partition, shift: Shift, head: Probabilities | None, settings: Default, slides: bool
) -> tuple[list[Candidate[Map]], dict[str, float]]:
    """The candidates, and the figures behind the last of them."""
    far = ": so far that much of the loss will probably remain" if shift.unexplained >= 1 else ""
    found = f"The target lies {shift.unexplained:.2f} standard deviations from any class mix of the reference{far}."
    checks = [*shift.checks(settings.least_shift), *_on_topic(partition)]
    certain, likely = np.zeros_like(shift.acquisition), shift.acquisition
    if partition.columns is not None:
        displacement, removed = fit_constellation(partition, likely)
        meaning = "Share of the misfit between the target's clusters and the classes that one translation removes"
        if (fits := Check("misfit_removed", meaning, removed, at_least=LEAST_MISFIT_REMOVED)).passed:
            found, checks = "The target's clusters lie as the classes do, but elsewhere.", [checks[0], fits]
            certain = likely = displacement

    first = Candidate[Map]("translation", Translation(-likely), f"{found} One translation moves it back.", checks)
    if first.objection or not settings.by_class:
        return [first], {}
    if head is not None and partition.columns is not None:
        return _by_consensus(partition, _logits(head, partition), certain, likely, first, found)
    if slides:  # what is fitted to the means of slides says little about their tiles
        return [first], {}
    change = f"{found} It is moved back, and towards its neighbours in the reference."
    return [first, Candidate("neighbour matching", match_neighbours(partition, shift), change)], {}


def _by_consensus(
    partition: Partition, logits: Logits, certain: Array, likely: Array, translation: Candidate[Map], found: str
) -> tuple[list[Candidate[Map]], dict[str, float]]:
    """A head that is far from linear may not follow either map, so both are tried on the head itself."""
    if rigidity(partition, likely, logits(partition.target - likely).argmax(1)) >= LEAST_RIGIDITY:
        certain = likely
    consensus = find_consensus(partition, logits, certain, likely)
    correction = distil(partition, logits, likely, consensus.probabilities)
    rows, wanted = partition.target, consensus.probabilities
    before, translated, after = (logits(move(rows)).argmax(1) for move in (IDENTITY, translation.predictor, correction))

    def keeps_up(answers: Array, rivals: list[Array]) -> Check:
        own, *others = (100 * wanted[np.arange(len(rows)), said].mean() for said in (answers, *rivals))
        meaning = "Points by which the head's answers come closer to the learners' consensus than with less correction"
        objection = "It would take the head's answers further from the learners' consensus."
        return Check("closer_to_consensus", meaning, own - max(others), at_least=-SLACK, objection=objection)

    changed = float(np.mean(before != after))
    change = (
        f"{found} It is moved towards the consensus of several learners, which get {consensus.trust:.0%} of the vote"
        f" beside the head. That changes {changed:.0%} of the answers."
    )
    candidates = [
        replace(translation, checks=[*translation.checks, keeps_up(translated, [before])]),
        Candidate[Map]("consensus", correction, change, [keeps_up(after, [before, translated])]),
    ]
    figures = {"agreement": consensus.agreement, "cohesion": consensus.cohesion, "trust": consensus.trust}
    return candidates, {**figures, "changed_in_target": changed}


def _on_topic(partition: Partition) -> list[Check]:
    """A new site moves every row, and so also those that still resemble the reference. Off-topic rows move none."""
    rows = familiar(partition.reduced(partition.target), partition.reduced(partition.reference))
    if rows.sum() < max(LEAST_SAMPLES, LEAST_FAMILIAR * len(rows)):
        return []
    meaning = "The same chance, among the target's samples that resemble one of the reference"
    objection = (
        f"The {rows.mean():.0%} of samples that resemble the reference show no shift."
        " The others may be off topic, or of new classes."
    )
    p_value = measure_shift(partition.among(rows)).p_value
    return [Check("p_value_of_familiar", meaning, p_value, at_most=SIGNIFICANCE, objection=objection)]


def _logits(head: Probabilities, partition: Partition) -> Logits:
    """Heads that count votes, as forests do, give exact zeros. Those stand for less than one vote, not for never."""
    seen = np.vstack([head(partition.reference), head(partition.target)])
    floor = min(float(seen[seen > 0].min()), 0.01)

    def logits(rows: Array) -> Array:
        probabilities = head(rows)[:, partition.columns]
        found = np.log(np.where(probabilities > 0, probabilities, floor))
        return np.asarray(found - found.mean(1, keepdims=True), np.float32)

    return logits
