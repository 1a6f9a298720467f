"""The candidates inside the user's network: colours, then its early layers, then all of them.

Early layers show the acquisition, and late ones the class mix. So the early ones are matched to the source as it is,
and the late ones only to a source that has been given the target's estimated mix.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from da_core import Candidate, Check, InputError, Options
from da_core.data import Array, Unlabelled
from da_core.data.samples import Samples
from da_core.models.classifiers import Classifier
from da_core.models.devices import pick_device
from da_core.plots import SOURCE, TARGET, panels
from da_core.report import Findings, Section

from fomo_shift.model import Model
from fomo_shift.network import colour
from fomo_shift.network.encoder import TorchNetwork
from fomo_shift.network.sample import Sample
from fomo_shift.network.statistics import Layer, matched, normalisation_layers, stored_moments

# Moments settle long before these many images, so the cost stops growing here.
SOURCE_IMAGES, TARGET_IMAGES, LEAST_IMAGES = 1024, 256, 16
# Two sites' pictures differ in content too, by about `CONTENT` times as much as classes do. That part is not corrected.
# Classes such as textures differ at every depth, and must not hide a wide gap that no mix of them explains.
CONTENT, LEAST_SHIFT, MOST_CLASS_GAP = 2, 3, 0.03
# Stored statistics lag behind the weights and come from augmented images, so only a wide gap to them counts.
LEAST_STORED_GAP = 0.1
LEAST_IMAGES_A_CLASS, LEAST_CONFIDENCE, ROUNDS, SETTLED = 20, 0.6, 4, 0.02


def network_candidates(
    model: Model, source: Unlabelled[Samples] | None, target: Unlabelled[Samples], findings: Findings, options: Options
) -> list[Candidate[Model]]:
    if not isinstance(network := model.network, TorchNetwork):
        raise InputError("--model holds only the graph of your module. Give the module itself.")
    classifier = network.classifier.to(pick_device(options.device))
    layers, first = normalisation_layers(classifier), colour.first_convolution(classifier)
    early = layers[: (len(layers) + 1) // 2]
    if source is None:
        return [_without_source(model, network, early, target, findings, options)]
    if not (watched := layers or [Layer(first, 1)] * bool(first)):  # type: ignore[arg-type]
        return []
    away = Sample(network, watched, target, TARGET_IMAGES, options)
    home = Sample(network, watched, source, SOURCE_IMAGES, options)
    shift = _shift(home, away, watched[: len(early) or 1], findings)

    meaning = "The shift in the network's early layers, in units of the difference between two classes there"
    objection = "The network's early layers differ little more between the sites than they do between classes."
    checks = [_enough(home, away), Check("early_shift", meaning, shift, at_least=LEAST_SHIFT, objection=objection)]
    if not all(check.passed for check in checks):
        return [Candidate("new statistics inside the network", model, "", checks)]
    blend, found = (
        1 - CONTENT / shift,
        f"In the network's early layers, the sites differ {shift:.0f} times as much as classes do.",
    )
    findings.evidence["blend"], candidates, batches = blend, list[Candidate[Model]](), away.in_large_batches()
    if first:
        theirs, ours = colour.colours(away.batches), colour.colours(home.batches)
        classifier = colour.recoloured(classifier, first, theirs, ours, blend)
        change = f"{found} The target's colours are mapped onto the source's."
        candidates.append(Candidate("colour correction", _with(model, classifier), change, checks))
        found = change
    if not layers:
        return candidates

    shallow, embeddings = matched(classifier, early, home.mixed(home.even), batches, blend)
    change = f"{found} The first {len(early)} of {len(layers)} normalisation layers get new statistics."
    candidates.append(Candidate("statistics of the early layers", _with(model, shallow), change, checks))

    answers, name = classifier.head(embeddings), "statistics of all layers"
    images = np.sum(np.bincount(answers.argmax(1)) ** 2) / len(answers)
    meaning, objection = (
        "Target images in the class of a typical one",
        "There are too few images a class to tell the mix.",
    )
    if not (
        enough := Check("images_a_class", meaning, images, at_least=LEAST_IMAGES_A_CLASS, objection=objection)
    ).passed:
        return [*candidates, Candidate(name, model, "", [enough])]
    deep, answers = _with_estimated_mix(classifier, layers, home, batches, answers.mean(0), blend)
    change = (
        f"{found} All {len(layers)} normalisation layers get new statistics, which allow for the target's class mix."
    )
    return [*candidates, Candidate(name, _with(model, deep), change, [enough, _sure(answers)])]


def _with_estimated_mix(
    classifier: Classifier, layers: Sequence[Layer], home: Sample, batches: Sequence[Array], mix: Array, blend: float
) -> tuple[Classifier, Array]:
    """EM: match the target to the source at this class mix, then take the mix from the answers. Gives those too."""
    for _ in range(ROUNDS):
        moved, embeddings = matched(classifier, layers, home.mixed(home.weights(mix)), batches, blend)
        answers = classifier.head(embeddings)
        earlier, mix = mix, answers.mean(0)
        if np.abs(mix - earlier).sum() / 2 < SETTLED:
            break
    return moved, answers


def _sure(answers: Array) -> Check:
    """Unsure answers say little about the mix. EM then drifts back to the source's, and imposes it on the target."""
    chance = 1 / answers.shape[1]
    meaning = "How sure the answers are that the class mix was taken from, where 0 is chance and 1 is certainty"
    objection = "The network is too unsure at the new site to tell its class mix."
    value = (answers.max(1).mean() - chance) / (1 - chance)
    return Check("confidence", meaning, value, at_least=LEAST_CONFIDENCE, objection=objection)


def _shift(home: Sample, away: Sample, layers: Sequence[Layer], findings: Findings) -> float:
    """The gap that the class mix in the network's answers leaves, over the gap that classes and sampling noise make."""
    gaps = min(
        (away.gaps(home.mixed(weights)[: len(layers)]) for weights in (home.even, home.weights(away.mix))), key=np.sum
    )
    classes, images = home.variation(len(layers))
    usual = classes * min(MOST_CLASS_GAP / max(classes.mean(), 1e-9), 1) + images * (
        1 / home.independent + 1 / away.independent
    )
    findings.evidence["early_shift"] = shift = float(gaps.sum() / max(usual.sum(), 1e-6))
    _show(findings, layers, {"between the sites": gaps, "between classes": usual})
    return shift


def _without_source(
    model: Model,
    network: TorchNetwork,
    early: Sequence[Layer],
    target: Unlabelled[Samples],
    findings: Findings,
    options: Options,
) -> Candidate[Model]:
    stored = {layer: found for layer in early if (found := stored_moments(network.classifier, layer))}
    if not stored:
        raise InputError(
            f"{network.classifier.origin}: has no batch statistics that could stand for its own data. "
            "Give some of that data as --source. It needs no labels."
        )
    layers, goals, name = list(stored), list(stored.values()), "statistics of the early layers"
    away = Sample(network, layers, target, TARGET_IMAGES, options)
    gaps, (classes, images) = away.gaps(goals), away.variation(len(layers))
    _show(findings, layers, {"from the stored statistics": gaps})
    findings.evidence["stored_gap"] = gap = float(gaps.mean())
    # The source's mix is unknown, so any gap as wide as that between classes may be a change of mix.
    least = max(LEAST_STORED_GAP, CONTENT * float(np.mean(classes + images / away.independent)))
    meaning = "The gap between the target and the statistics that the network's early layers have stored"
    objection = (
        "The target is close to the statistics that the network has stored. --source would show a smaller shift."
    )
    checks = [_enough(away), Check("stored_gap", meaning, gap, at_least=least, objection=objection)]
    if not all(check.passed for check in checks):
        return Candidate(name, model, "", checks)
    moved, _ = matched(network.classifier, layers, goals, away.in_large_batches(), 1)
    change = f"The target is far from the network's stored statistics, so {len(layers)} early layers get new ones."
    return Candidate(name, _with(model, moved), change, checks)


def _enough(*domains: Sample) -> Check:
    count, objection = (
        min(len(domain.answers) for domain in domains),
        f"New statistics take {LEAST_IMAGES} images a domain.",
    )
    return Check("images", "Images in the smaller domain", count, at_least=LEAST_IMAGES, objection=objection)


def _with(model: Model, classifier: Classifier) -> Model:
    return replace(model, encoder=TorchNetwork(classifier, changed=True))


def _show(findings: Findings, layers: Sequence[Layer], gaps: dict[str, Array]) -> None:
    figure, (panel,) = panels(1, 1, 8.8, 3.0)
    for (label, values), shade in zip(gaps.items(), (TARGET, SOURCE), strict=False):
        panel.plot(np.arange(len(layers)) + 1, values, "o-", color=shade, label=label)
    panel.set(xlabel="layer", ylabel="gap", ylim=(0, None))
    panel.legend(frameon=False)
    text = "How far the channels' means and spreads lie apart in each early layer. A new camera or stain shows here."
    findings.sections.append(Section("Inside the network", text, figure))
