"""The report of an adaptation: the evidence, the shift before and after, and the change in mix."""

import numpy as np
from da_core.data import Array
from da_core.data.chunks import sample_rows
from da_core.models.linalg import nearest
from da_core.plots import ADAPTED, SOURCE, TARGET, literal, panels
from da_core.report import Report, Section
from matplotlib.figure import Figure

from fomo_shift.adaptation import Fitted
from fomo_shift.default.label_shift import SIGNIFICANCE
from fomo_shift.model import Model
from fomo_shift.recipes import Default

SHOWN_CLASSES = 40


def build_report(fitted: Fitted, model: Model) -> Report:
    mix = _mix(fitted, model)
    sections = [
        Section(
            "Evidence",
            "A new class mix can move the target's mean only among the reference's class means. Whatever lies beyond "
            "them is put down to acquisition. Sizes are in standard deviations: 1 is the usual spread within a class.",
            table=_evidence_table(fitted, model),
        ),
        Section(
            "Before and after",
            "Both panels share their axes: the direction in which the domains differ, and the widest one across it.",
            _projection(fitted),
        ),
        Section(
            "Change in mix",
            "The share of each class among the head's answers."
            if fitted.partition.columns is not None
            else "The share of samples nearest to each cluster of the reference.",
            _mix_figure(mix),
        ),
    ]
    if model.source_scores:
        text = "On source samples. A head trained here was scored by cross-validation; your own was scored as it came."
        table = [{"metric": name.replace("_", " "), "points": value} for name, value in model.source_scores.items()]
        sections.append(Section("The head on its own domain", text, table=table))
    return Report(fitted.verdict, fitted.reason, {**fitted.figures, "mix": mix}, sections, fitted.curves)


def _evidence_table(fitted: Fitted, model: Model) -> list[dict[str, object]]:
    settings = model.recipe.adapter if isinstance(model.recipe.adapter, Default) else Default()
    meanings = {
        "shift": ("Difference between the domains' means", ""),
        "unexplained_shift": ("The part that no class mix explains", f"at least {settings.least_shift}"),
        "p_value": ("Chance of as much from sampling noise", f"at most {SIGNIFICANCE}"),
        "changed_in_target": ("Share of answers that moving each class changes", ""),
        "changed_in_reference": ("The same in a rehearsal on the reference", "at most half of that"),
        "correction": ("Correction applied", ""),
    }
    return [
        {"measure": meaning, "value": fitted.figures[name], "the default recipe asks for": rule}
        for name, (meaning, rule) in meanings.items()
        if name in fitted.figures
    ]


def _mix(fitted: Fitted, model: Model) -> dict[str, dict[str, float]]:
    partition, moved = fitted.partition, fitted.correction(fitted.partition.target)
    if partition.columns is not None and model.head:
        names, after = (
            [model.classes[column] for column in partition.columns],
            model.head(moved)[:, partition.columns].argmax(1),
        )
    else:
        names = [f"cluster {index + 1}" for index in range(len(partition.mix))]
        after = nearest(partition.whitened(moved), partition.whitened(partition.means), 1)[:, 0]
    shares = [np.bincount(cells, minlength=len(names)) / len(cells) for cells in (partition.target_cells, after)]
    return {
        name: dict(zip(("reference", "before", "after"), row, strict=True))
        for name, row in zip(names, np.column_stack([partition.mix, *shares]).round(4).tolist(), strict=True)
    }


def _projection(fitted: Fitted) -> Figure:
    random = np.random.default_rng(0)
    reference, target = (
        sample_rows(rows, 600, random) for rows in (fitted.partition.reference, fitted.partition.target)
    )
    centre, axes = reference.mean(0), _plane(reference, target)
    figure, (before, after) = panels(1, 2, 4.4, 3.6)
    for panel, title, rows, colour in (
        (before, "Before", target, TARGET),
        (after, "After", fitted.correction(target), ADAPTED if fitted.verdict == "adapted" else TARGET),
    ):
        for label, points, shade in (("reference", reference, SOURCE), ("target", rows, colour)):
            along, across = ((points - centre) @ axes).T
            panel.scatter(along, across, s=9, alpha=0.5, linewidths=0, color=shade, label=label)
        panel.set(title=title, xticks=[], yticks=[])
        panel.legend(frameon=False, markerscale=2, ncols=2, loc="upper center", bbox_to_anchor=(0.5, 0))
    after.sharex(before)
    after.sharey(before)
    before.update_datalim(after.dataLim)
    before.autoscale_view()
    return figure


def _plane(reference: Array, target: Array) -> Array:
    along = target.mean(0) - reference.mean(0)
    along /= np.linalg.norm(along) or 1
    rest = reference - reference.mean(0)
    rest -= np.outer(rest @ along, along)
    return np.column_stack([along, np.linalg.svd(rest, full_matrices=False)[2][0]])


def _mix_figure(mix: dict[str, dict[str, float]]) -> Figure:
    names = sorted(mix, key=lambda name: -abs(mix[name]["after"] - mix[name]["reference"]))[:SHOWN_CLASSES]
    figure, (panel,) = panels(1, 1, 8.8, 3.4)
    bars = (("reference", "reference", SOURCE), ("before", "target before", TARGET), ("after", "target after", ADAPTED))
    for offset, (key, label, colour) in enumerate(bars, -1):
        panel.bar(
            np.arange(len(names)) + 0.27 * offset, [100 * mix[n][key] for n in names], 0.27, color=colour, label=label
        )
    panel.set_xticks(range(len(names)), [literal(name) for name in names], rotation=45, ha="right")
    panel.set_ylabel("% of samples")
    figure.legend(frameon=False, ncols=3, loc="outside upper center")
    return figure
