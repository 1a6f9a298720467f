"""What a stream adds to da-core's report: its evidence, its course and its latest images."""

from collections.abc import Mapping, Sequence

import numpy as np
from da_core.data import Array
from da_core.plots import ADAPTED, SOURCE, literal, panels
from da_core.report import Findings, Section
from matplotlib.figure import Figure

from gues.default.spots import spot_maps
from gues.running_means import RunningMeans
from gues.stream import Answer, Stream

EXAMPLES, LISTED, STRETCHES = 4, 100, 20
LOSSES = {"divergence", "reconstruction", "tuning_loss"}

# An image's id and pixels, the answer to its batch, and its row there.
type Example = tuple[str, Array, Answer, int]


def findings(stream: Stream, graded: int, examples: Sequence[Example], unreadable: Mapping[str, str]) -> Findings:
    history, found = stream.means, Findings(cautions=[f"{graded} images were graded."])
    means = {f"mean_{name}": history.mean(name) for name in history.totals if name != "images"}
    steps = stream.regrader.evidence if stream.regrader else {}
    found.evidence = {"images": graded, **steps, **means, "unreadable": list(unreadable)}
    if unreadable:
        found.cautions.append(f"{len(unreadable)}{' or more' * (len(unreadable) == LISTED)} could not be.")
        text = f"These have no prediction, and are tried again at the next start. At most {LISTED} are listed."
        faults = [{"fault": fault} for fault in unreadable.values()]
        found.sections.append(Section("Images without a grade", text, table=faults))
    if changed := means.get("mean_changed"):
        grades = f"The mean grade is {means['mean_grade']:.2f}, and the grader's own is {means['mean_own_grade']:.2f}."
        found.cautions += [f"{changed:.0%} of the answers changed.", grades]
    if history.images:
        text = "The lines part where we moved the mean grade. Grey stretches were left as the grader gave them."
        found.sections.append(Section("The verdict over time", text, _course(history, len(stream.grader.classes) - 1)))
    if examples:
        text = "Each column is one image, with its grade. This is research software, not a medical device."
        found.sections.append(Section("The latest images", text, _gallery(stream, examples)))
    for name in sorted(LOSSES & set(history.totals)):
        edges, losses = history.course(name)
        found.curves[name] = list(zip(edges[1:].astype(int).tolist(), losses.tolist(), strict=True))
    return found


def _course(history: RunningMeans, top: int) -> Figure:
    figure, (panel,) = panels(1, 1, 4.5)
    edges, adapted = history.course("adapted")
    for start, end, share in zip(edges, edges[1:], adapted, strict=False):
        if share <= 0.5:
            panel.axvspan(start, end, color=SOURCE, alpha=0.12, linewidth=0)
    for name, label, colour in ("own_grade", "the grader's", SOURCE), ("grade", "ours", ADAPTED):
        if name in history.totals:
            edges, means = history.course(name, STRETCHES)
            panel.stairs(means, edges, baseline=None, color=colour, label=label, linewidth=1.5)
    panel.set(xlabel="images", xlim=(0, history.images), ylabel="mean grade", ylim=(0, top))
    panel.legend(frameon=False, ncols=2, loc="upper right")
    return figure


def _gallery(stream: Stream, examples: Sequence[Example]) -> Figure:
    pictures = [_pictures(stream, image, answer.edited[row]) for _, image, answer, row in examples]
    figure, axes = panels(len(pictures[0]), len(examples), 2.1, 2.2)
    for column, (name, _, answer, row) in enumerate(examples):
        grades = (stream.grader.classes[p[row].argmax()] for p in (answer.own, answer.scores) if p is not None)
        axes[column].set_title(f"{literal(name)}\ngrade {' → '.join(map(literal, grades))}", fontsize=8)
        for panel, (label, picture) in zip(axes[column :: len(examples)], pictures[column].items(), strict=True):
            step = max(min(picture.shape[:2]) // 256, 1)
            panel.imshow(picture[::step, ::step], cmap="gray", vmin=0, vmax=255, aspect="auto")
            panel.set(xticks=[], yticks=[], frame_on=False, ylabel=None if column else label)
    return figure


def _pictures(stream: Stream, image: Array, edited: Array) -> dict[str, Array]:
    if not (editor := stream.editor):
        return {"image": image} | ({"bright spots": 40 * spot_maps(image[None])[0][0]} if stream.regrader else {})
    change = edited - editor.blend(image.astype(float), 0)
    change -= change.mean((0, 1))
    stretched = (change - change.min()) / max(np.ptp(change), 4)
    saliency = 255 * editor.saliency(image[None])[0, 0].numpy(force=True)
    return {"image": image, "saliency": saliency, "perturbation, stretched": stretched, "result": edited}
