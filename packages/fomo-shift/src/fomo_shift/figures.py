"""What the report shows: the shift before and after, the label shift, and the head at home."""

import numpy as np
from da_core.data import Array
from da_core.data.chunks import sample_rows
from da_core.models.linalg import nearest, principal_directions
from da_core.plots import ADAPTED, SOURCE, TARGET, literal, panels
from da_core.report import Findings, Section
from matplotlib.figure import Figure

from fomo_shift.adaptation import Fitted
from fomo_shift.model import Model

SHOWN_CLASSES, BARS = 40, {"reference": SOURCE, "before": TARGET, "after": ADAPTED}


def add_findings(findings: Findings, fitted: Fitted, model: Model) -> None:
    mix, cells = _mix(fitted, model), "cluster of the reference" if fitted.partition.columns is None else "class"
    findings.evidence, findings.curves = {**findings.evidence, **fitted.evidence, "mix": mix}, fitted.curves
    plane = "Both panels share their axes: the direction in which the domains differ, and the widest one across it."
    shares = f"The share of samples that go to each {cells}. A difference that remains may be a real change of mix."
    findings.sections.append(Section("Before and after", plane, _projection(fitted)))
    findings.sections.append(Section("Label shift", shares, _bars(mix)))
    if model.source_scores:
        text = "On source samples. A head trained here was scored by cross-validation; your own was scored as it came."
        table = [{"metric": name.replace("_", " "), "points": value} for name, value in model.source_scores.items()]
        findings.sections.append(Section("The head on its own domain", text, table=table))


def _mix(fitted: Fitted, model: Model) -> dict[str, dict[str, float]]:
    partition, moved = fitted.partition, fitted.correction(fitted.partition.target)
    if partition.columns is not None and model.head:
        names = [model.classes[column] for column in partition.columns]
        after = model.head(moved)[:, partition.columns].argmax(1)
    else:
        names = [f"cluster {index + 1}" for index in range(len(partition.mix))]
        after = nearest(partition.whitened(moved), partition.whitened(partition.means), 1)[:, 0]
    shares = [np.bincount(cells, minlength=len(names)) / len(cells) for cells in (partition.target_cells, after)]
    table = np.column_stack([partition.mix, *shares]).round(4).tolist()
    return {name: dict(zip(BARS, row, strict=True)) for name, row in zip(names, table, strict=True)}


def _projection(fitted: Fitted) -> Figure:
    random = np.random.default_rng(0)
    reference, target = (
        sample_rows(rows, 600, random) for rows in (fitted.partition.reference, fitted.partition.target)
    )
    centre, axes, moved = reference.mean(0), _plane(reference, target), fitted.correction(target)
    figure, (before, after) = panels(1, 2, 4.4, 3.6)
    after.sharex(before)
    after.sharey(before)
    for panel, title, rows, colour in ((before, "Before", target, TARGET), (after, "After", moved, ADAPTED)):
        for label, points, shade in (("reference", reference, SOURCE), ("target", rows, colour)):
            along, across = ((points - centre) @ axes).T
            panel.scatter(along, across, s=9, alpha=0.5, linewidths=0, color=shade, label=label)
        panel.set(title=title, xticks=[], yticks=[])
        panel.legend(frameon=False, markerscale=2, ncols=2, loc="upper center", bbox_to_anchor=(0.5, 0))
    return figure


def _plane(reference: Array, target: Array) -> Array:
    along = target.mean(0) - reference.mean(0)
    along /= np.linalg.norm(along) or 1
    rest = reference - reference.mean(0)
    rest -= np.outer(rest @ along, along)
    span = principal_directions(rest, 16)
    return np.column_stack([along, span @ np.linalg.svd(rest @ span, full_matrices=False)[2][0]])


def _bars(mix: dict[str, dict[str, float]]) -> Figure:
    names = sorted(mix, key=lambda name: -abs(mix[name]["after"] - mix[name]["reference"]))[:SHOWN_CLASSES]
    figure, (panel,) = panels(1, 1, 8.8, 3.4)
    for offset, (key, colour) in enumerate(BARS.items(), -1):
        heights, label = [100 * mix[name][key] for name in names], key if key == "reference" else f"target {key}"
        panel.bar(np.arange(len(names)) + 0.27 * offset, heights, 0.27, color=colour, label=label)
    panel.set_xticks(range(len(names)), [literal(name) for name in names], rotation=45, ha="right")
    panel.set_ylabel("% of samples")
    figure.legend(frameon=False, ncols=3, loc="outside upper center")
    return figure
