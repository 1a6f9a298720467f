"""The report of an adaptation: the labels' noise, the source classes in the target, and the unknown samples."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from da_core.data import Array, Labelled, Unlabelled
from da_core.data.images import square_image
from da_core.data.samples import Samples
from da_core.plots import ADAPTED, SOURCE, TARGET, literal, panels
from da_core.report import Report, Section
from matplotlib.figure import Figure

from noisy_unida.io.tables import suspect_rows
from noisy_unida.training import Fitted, Outlook

COLUMNS, SHOWN_SUSPECTS, SHOWN_GROUPS, NAMED_CLASSES = 8, 16, 8, 40
UNJUDGED = "The source's classes overlap too much to judge its labels, so they are taken as given."


def build_report(
    source: Labelled[Samples, Array], target: Unlabelled[Samples], fitted: Fitted, outlook: Outlook, groups: list[Array]
) -> Report:
    match, cleaned, share = outlook.match, fitted.cleaned, float(outlook.target.unknown.mean())
    absent = [name for name, present in zip(source.classes, match.present, strict=True) if not present]
    kept = bool(match.doubt and fitted.model.prototypes)
    noise = f"About {cleaned.noise_rate:.0%} of the source's labels look wrong." if cleaned.judged else UNJUDGED
    seen = f"{int(match.present.sum())} of its {len(source.classes)} classes were found in the target."
    if match.doubt:
        seen = f"{match.doubt} {'The source-only model is kept.' if kept else 'This recipe never falls back.'}"
    reason = f"{noise} {seen} The model calls {share:.0%} of the target unknown."
    evidence = {
        "noise_rate": cleaned.noise_rate if cleaned.judged else None,
        "suspect_labels": len(cleaned.suspects),
        "unknown_share": share,
        "unknown_groups": len(groups),
        "absent_classes": absent,
        "class_likeness": dict(zip(source.classes, match.likeness.round(3).tolist(), strict=True)),
    }
    sections = [
        _densities(fitted, outlook),
        _unknown(target, groups),
        Section(
            "Source classes in the target",
            "The cosine between each class's source prototype and the target samples closest to it. A class that "
            "looks very different at the new site scores low too. "
            + (f"These seem absent: {', '.join(absent)}." if absent else "All seem present."),
            _likeness_figure(source.classes, outlook),
        ),
        _suspects(source, fitted),
        Section(
            "How labels get confused",
            "The estimated share of each true class that carries each label, as in the table `transition`.",
            _transition_figure(source.classes, cleaned.transition),
        ),
    ]
    return Report("unchanged" if kept else "adapted", reason, evidence, sections, fitted.curves)


def _densities(fitted: Fitted, outlook: Outlook) -> Section:
    model, strangeness = fitted.model, outlook.target.strangeness
    figure, (panel,) = panels(1, 1, 8.8, 2.8)
    if model.learner and outlook.source:
        cut, label, side = model.learner.threshold, "cross divergence of the two heads", "above"
        home, suspect = outlook.source.strangeness + cut, fitted.cleaned.doubt > 0.5
        series = [("source, trusted", home[~suspect], SOURCE), ("source, suspect", home[suspect], ADAPTED)]
        series.append(("target", strangeness + cut, TARGET))
    else:
        best, label, side = outlook.target.scores.max(1), "cosine to the closest prototype", "below"
        cut, series = float(best[0] + strangeness[0]), [("target", best, TARGET)]
    edges = np.histogram_bin_edges(np.concatenate([values for _, values, _ in series] + [[cut]]), 50).tolist()
    for name, values, colour in series:
        if len(values):
            panel.hist(values, edges, density=True, alpha=0.55, color=colour, label=name)
    panel.axvline(cut, color="black", linestyle="--", linewidth=1, label="threshold")
    panel.set(xlabel=label, ylabel="density")
    figure.legend(frameon=False, ncols=4, loc="outside upper center")
    return Section(
        "Known or unknown", f"Samples {side} the threshold are unknown. Two clear humps are a good sign.", figure
    )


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


def _suspects(source: Labelled[Samples, Array], fitted: Fitted) -> Section:
    title, table = "Suspect labels", suspect_rows(source, fitted.cleaned)
    if not table:
        return Section(title, "There are none." if fitted.cleaned.judged else UNJUDGED)
    text = f"The most doubtful of the {len(table)} in the table `suspects`, with the given label and the likely one."
    if not isinstance(files := source.inputs.items, list):
        return Section(title, text, table=table[:SHOWN_SUSPECTS])
    starts = range(0, min(len(table), SHOWN_SUSPECTS), COLUMNS)
    images = [[files[row] for row in fitted.cleaned.suspects[start : start + COLUMNS]] for start in starts]
    captions = [
        [
            f"{literal(str(row['label']))}\n→ {literal(str(row['likely_label']))}"
            for row in table[start : start + COLUMNS]
        ]
        for start in starts
    ]
    return Section(title, text, _gallery(images, captions))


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


def _likeness_figure(classes: Sequence[str], outlook: Outlook) -> Figure:
    order = np.argsort(-outlook.match.likeness, kind="stable")
    figure, (panel,) = panels(1, 1, 8.8, 3.2)
    for label, chosen, colour in (
        ("present", outlook.match.present, ADAPTED),
        ("absent", ~outlook.match.present, SOURCE),
    ):
        if chosen.any():
            panel.bar(
                np.flatnonzero(chosen[order]), outlook.match.likeness[order][chosen[order]], color=colour, label=label
            )
    if len(classes) <= NAMED_CLASSES:
        panel.set_xticks(range(len(order)), [literal(classes[index]) for index in order], rotation=45, ha="right")
    panel.set(ylabel="cosine", ylim=(0, 1))
    figure.legend(frameon=False, ncols=4, loc="outside upper center")
    return figure


def _transition_figure(classes: Sequence[str], transition: Array) -> Figure:
    figure, (panel,) = panels(1, 1, 6.8, 5.6)
    figure.colorbar(panel.imshow(transition, cmap="Blues", vmin=0, vmax=1), shrink=0.7)
    if len(classes) <= NAMED_CLASSES:
        names = [literal(name) for name in classes]
        panel.set_xticks(range(len(names)), names, rotation=45, ha="right")
        panel.set_yticks(range(len(names)), names)
    panel.set(xlabel="given label", ylabel="true class")
    return figure
