"""What the report shows: the label noise, the source classes in the target, and the unknown samples."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from da_core.data import Array, Labelled, Unlabelled
from da_core.data.images import square_image
from da_core.data.samples import Samples
from da_core.models.linalg import unit
from da_core.plots import ADAPTED, SOURCE, TARGET, literal, panels
from da_core.report import Findings, Section
from matplotlib.figure import Figure

from noisy_unida.default.clustering import similar_groups
from noisy_unida.default.label_noise import UNJUDGED, Cleaned
from noisy_unida.io.tables import SUSPECT_COLUMNS, suspect_rows, unknown_table
from noisy_unida.model import Judgement, Model

COLUMNS, SHOWN_SUSPECTS, SHOWN_GROUPS, NAMED_CLASSES = 8, 16, 8, 40


def add_unknown(findings: Findings, target: Unlabelled[Samples], judged: Judgement, kind: str) -> None:
    """In place of what was said of an earlier model."""
    rows, share = np.flatnonzero(judged.unknown), float(judged.unknown.mean())
    groups = [rows[own] for own in similar_groups(unit(judged.features[rows]))]
    findings.tables |= unknown_table(target.ids, groups, kind)
    findings.evidence |= {"unknown_share": share, "unknown_groups": len(groups)}
    section, lead = _unknown(target, groups), "The model calls"
    findings.cautions = [
        *(text for text in findings.cautions if lead not in text),
        f"{lead} {share:.0%} of the target unknown.",
    ]
    findings.sections = [*(other for other in findings.sections if other.title != section.title), section]


def add_classes(findings: Findings, classes: Sequence[str], judged: Judgement) -> None:
    likeness, present = judged.by_class()
    absent = [name for name, found in zip(classes, present, strict=True) if not found]
    by_name = dict(zip(classes, likeness.round(3).tolist(), strict=True))
    findings.evidence |= {"absent_classes": absent, "class_likeness": by_name}
    text = (
        "Each class's mean score on the target samples closest to it. A class that looks "
        f"very different at the new site scores low too. These seem absent: {', '.join(absent) or 'none'}."
    )
    findings.sections.append(
        Section("Source classes in the target", text, _likeness_figure(classes, likeness, present))
    )


def add_label_noise(findings: Findings, source: Labelled[Samples, Array], cleaned: Cleaned) -> None:
    rate = cleaned.noise_rate if cleaned.judged else None
    findings.evidence |= {"noise_rate": rate, "suspect_labels": len(cleaned.suspects)}
    findings.cautions.append(UNJUDGED if rate is None else f"About {rate:.0%} of the source's labels look wrong.")
    text = "The estimated share of each true class that carries each label. Off the diagonal lies label noise."
    figure = _transition_figure(source.classes, cleaned.transition)
    findings.sections += [_suspects(source, cleaned), Section("How labels get confused", text, figure)]


def densities(model: Model, target: Judgement, source_features: Array, cleaned: Cleaned) -> Section:
    figure, (panel,) = panels(1, 1, 5.2, 2.6)
    if model.learner and not model.prototypes:
        cut, label, side = model.learner.threshold, "cross divergence of the two heads", "above"
        home, suspect = model.judge(source_features).strangeness + cut, cleaned.doubt > 0.5
        series = [("source, trusted", home[~suspect], SOURCE), ("source, suspect", home[suspect], ADAPTED)]
        series.append(("target", target.strangeness + cut, TARGET))
    else:
        cut, label, side, series = 0, "score_unknown", "above", [("target", target.strangeness, TARGET)]
    edges = np.histogram_bin_edges(np.concatenate([values for _, values, _ in series] + [[cut]]), 50).tolist()
    for name, values, colour in series:
        if len(values):
            panel.hist(values, edges, density=True, alpha=0.55, color=colour, label=name)
    panel.axvline(cut, color="black", linestyle="--", linewidth=1, label="threshold")
    panel.set(xlabel=label, ylabel="density")
    figure.legend(frameon=False, ncols=2, loc="outside upper center")
    text = f"Samples {side} the threshold are unknown. Two clear humps are a good sign."
    return Section("Known or unknown", text, figure)


def _unknown(target: Unlabelled[Samples], groups: list[Array]) -> Section:
    title, shown = "Unknown samples", groups[:SHOWN_GROUPS]
    if not groups:
        return Section(title, "There are none.")
    text = f"The largest of {len(groups)} groups of similar samples, one a row. The table `unknown` lists them all."
    if isinstance(files := target.items, list):
        captions = [[f"group {number}: {len(rows)}"] for number, rows in enumerate(shown, 1)]
        return Section(title, text, _gallery([[files[row] for row in rows[:COLUMNS]] for rows in shown], captions))
    table = [
        {"group": number, "samples": len(rows), "most typical": ", ".join(target.ids[row] for row in rows[:5])}
        for number, rows in enumerate(shown, 1)
    ]
    return Section(title, text, table=table)


def _suspects(source: Labelled[Samples, Array], cleaned: Cleaned) -> Section:
    title, shown = "Suspect labels", suspect_rows(source, cleaned)[:SHOWN_SUSPECTS]
    if not shown:
        return Section(title, "There are none." if cleaned.judged else UNJUDGED)
    text = "The most doubtful, with the given label and the likely one. The table `suspects` ranks them all."
    if not isinstance(files := source.inputs.items, list):
        return Section(title, text, table=[dict(zip(SUSPECT_COLUMNS, row, strict=True)) for row in shown])
    images = [files[row] for row in cleaned.suspects[:SHOWN_SUSPECTS]]
    captions = [f"{literal(label)}\n→ {literal(likely)}" for _, label, likely, _ in shown]
    starts = range(0, len(shown), COLUMNS)
    return Section(title, text, _gallery([images[at:] for at in starts], [captions[at:] for at in starts]))


def _gallery(images: Sequence[Sequence[Path]], captions: Sequence[Sequence[str]]) -> Figure:
    figure, axes = panels(len(images), COLUMNS, 1.1, 1.35)
    for index, panel in enumerate(axes):
        row, column = divmod(index, COLUMNS)
        panel.set_axis_off()
        if column < len(images[row]):
            panel.imshow(square_image(images[row][column], 112))
        if column < len(captions[row]):
            panel.set_title(captions[row][column], fontsize=7)
    return figure


def _likeness_figure(classes: Sequence[str], likeness: Array, present: Array) -> Figure:
    order = np.argsort(-likeness, kind="stable")
    present = present[order]
    figure, (panel,) = panels(1, 1, max(5.2, min(len(classes) / 4, 8.8)), 3.2)
    for label, chosen, colour in (("present", present, ADAPTED), ("absent", ~present, SOURCE)):
        if chosen.any():
            panel.bar(np.flatnonzero(chosen), likeness[order][chosen], color=colour, label=label)
    if len(classes) <= NAMED_CLASSES:
        panel.set_xticks(range(len(order)), [literal(classes[index]) for index in order], rotation=45, ha="right")
    panel.set(ylabel="score", ylim=(0, 1))
    figure.legend(frameon=False, ncols=4, loc="outside upper center")
    return figure


def _transition_figure(classes: Sequence[str], transition: Array) -> Figure:
    figure, (panel,) = panels(1, 1, *((6.8, 5.6) if len(classes) > 15 else (5.2, 4.3)))
    figure.colorbar(panel.imshow(transition, cmap="Blues", vmin=0, vmax=1), shrink=0.7)
    if len(classes) <= NAMED_CLASSES:
        names = [literal(name) for name in classes]
        panel.set_xticks(range(len(names)), names, rotation=45, ha="right")
        panel.set_yticks(range(len(names)), names)
    panel.set(xlabel="given label", ylabel="true class")
    return figure
