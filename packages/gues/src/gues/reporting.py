"""A stream's verdict in words and pictures."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from da_core import Report
from da_core.data import Array
from da_core.report import Section

from gues.history import History
from gues.policy import LEAST_AGREEMENT, MOST_BETTER_ORDERS
from gues.regrading import Regrader
from gues.spots import spot_map
from gues.stream import Answer, Stream

if TYPE_CHECKING:
    from matplotlib.figure import Figure

EXAMPLES, LISTED, STRETCHES = 4, 100, 20
LOSSES = ("divergence", "reconstruction", "tuning_loss")
EVIDENCE = {
    "mirrored_agreement": (
        "Correlation with the answers for mirror images",
        f"at least {LEAST_AGREEMENT}, to pool them",
    ),
    "flipped_agreement": ("The same, upside down", f"at least {LEAST_AGREEMENT}, to pool them"),
    "better_orders": (
        "Share of class orders that fit better",
        f"at most {MOST_BETTER_ORDERS}, to treat them as grades",
    ),
    "spot_correlation": ("Correlation of bright spots with severity", "three standard errors above 0, to use them"),
    "spot_weight": ("Weight of the bright spots", "the share of severity that the views do not confirm"),
}


@dataclass(frozen=True)
class Example:
    name: str
    image: Array
    edited: Array
    said: int
    own: int | None

    @classmethod
    def of(cls, ids: Sequence[str], images: Array, answer: Answer) -> Iterator["Example"]:
        for row in range(len(ids))[-EXAMPLES:]:
            own = None if answer.own is None else int(answer.own[row].argmax())
            yield cls(ids[row], images[row], answer.edited[row], int(answer.scores[row].argmax()), own)


def build_report(stream: Stream, answered: int, examples: Sequence[Example], unreadable: Mapping[str, str]) -> Report:
    history, sections = stream.history, []
    found = stream.answerer.evidence if isinstance(stream.answerer, Regrader) else {}
    if found:
        table = [{"measure": EVIDENCE[k][0], "value": v, "what it must be": EVIDENCE[k][1]} for k, v in found.items()]
        sections.append(Section("Evidence", "From the latest images, without any label.", table=table))
    if history.images:
        text = "Green stretches were adapted, and grey ones left as the grader gave them."
        sections.append(Section("The verdict over time", text, _course_figure(history, len(stream.grader.classes) - 1)))
    if examples:
        text = "This is research software, not a medical device."
        sections.append(Section("The latest images", text, _examples_figure(stream, examples)))
    if unreadable:
        text = f"These have no prediction, and are tried again at the next start. At most {LISTED} are listed."
        sections.append(
            Section("Images without a grade", text, table=[{"fault": fault} for fault in unreadable.values()])
        )
    curves = {}
    for name in set(LOSSES) & set(history.totals):
        edges, means = history.course(name)
        curves[name] = list(zip(edges[1:].astype(int).tolist(), means.tolist(), strict=True))
    overall = {f"mean_{name}": history.mean(name) for name in history.totals if name != "images"}
    evidence = {"images": answered, **found, **overall, "unreadable": list(unreadable)}
    skipped = f" {len(unreadable)}{' or more' * (len(unreadable) == LISTED)} could not be." if unreadable else ""
    reason = f"{answered} images were graded.{skipped} {_reason(stream)}"
    return Report(stream.verdict, reason, evidence, sections, dict(sorted(curves.items())))


def _reason(stream: Stream) -> str:
    history, regrader = stream.history, stream.answerer
    if not isinstance(regrader, Regrader):
        return "This recipe adapts whatever the evidence, and may do harm: only the default one falls back."
    if history.images < regrader.settings.warm_up:
        return f"The grader's own answers stand until {regrader.settings.warm_up} images have given some evidence."
    if not regrader.pooling:
        return "The grader's answers for mirror images have little to do with each other, so its own answers stand."
    changed = f"{history.mean('changed'):.0%} of the answers changed"
    if regrader.evidence["better_orders"] > MOST_BETTER_ORDERS:
        return (
            f"Mirror images were pooled, and {changed}. The classes do not behave as grades in this order; "
            "if they are grades, name them with --classes."
        )
    return (
        f"The grader is consistent enough to regrade, and {changed}. "
        f"The mean grade is {history.mean('grade'):.2f}, and the grader's own is {history.mean('own_grade'):.2f}."
    )


def _course_figure(history: History, top: int) -> "Figure":
    from da_core.plots import ADAPTED, SOURCE, panels

    compared = "changed" in history.totals
    figure, axes = panels(1, 1 + compared, 4.4)
    edges, adapted = history.course("adapted")
    for panel in axes:
        for start, end, share in zip(edges, edges[1:], adapted, strict=False):
            panel.axvspan(start, end, color=ADAPTED if share > 0.5 else SOURCE, alpha=0.12, linewidth=0)
        panel.set(xlabel="images", xlim=(0, history.images))
    for name, label, colour in [("own_grade", "the grader's", SOURCE)] * compared + [("grade", "ours", ADAPTED)]:
        edges, means = history.course(name, STRETCHES)
        axes[0].stairs(means, edges, baseline=None, color=colour, label=label, linewidth=1.5)
    axes[0].set(ylabel="mean grade", ylim=(0, top))
    if compared:
        axes[0].legend(frameon=False, ncols=2, loc="upper right")
        edges, means = history.course("changed", STRETCHES)
        axes[1].stairs(100 * means, edges, baseline=None, color=ADAPTED, linewidth=1.5)
        axes[1].set(ylabel="answers changed, %", ylim=(0, 100))
    return figure


def _examples_figure(stream: Stream, examples: Sequence[Example]) -> "Figure":
    from da_core.plots import literal, panels

    pictures, classes = [_pictures(stream, example) for example in examples], stream.grader.classes
    figure, axes = panels(len(pictures[0]), len(examples), 2.1, 2.2)
    for column, (example, shown) in enumerate(zip(examples, pictures, strict=True)):
        own = "" if example.own is None else f"{literal(classes[example.own])} → "
        axes[column].set_title(f"{literal(example.name)}\ngrade {own}{literal(classes[example.said])}", fontsize=8)
        for panel, (label, picture) in zip(axes[column :: len(examples)], shown.items(), strict=True):
            panel.imshow(picture, cmap="gray", vmin=0, vmax=255, aspect="auto")
            panel.set(xticks=[], yticks=[], frame_on=False, ylabel=None if column else label)
    return figure


def _pictures(stream: Stream, example: Example) -> dict[str, Array]:
    step = max(min(example.image.shape[:2]) // 256, 1)
    image, edited = example.image[::step, ::step], example.edited[::step, ::step]
    if not stream.editor:
        return {"image": image} | ({"bright spots": 40 * spot_map(example.image)[0]} if stream.recipe.regrading else {})
    import torch

    from gues.saliency import saliency_target

    change = edited - stream.editor.shares[0] * image
    change -= change.mean((0, 1))
    return {
        "image": image,
        "saliency": 255 * saliency_target(torch.tensor(example.image[None]), 224)[0, 0].numpy(),
        "perturbation, stretched": (change - change.min()) / max(np.ptp(change), 4),
        "result": edited,
    }
