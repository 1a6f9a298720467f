"""`gues adapt`: from a folder that may keep filling, to rows in a file and state in a model folder."""

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
from da_core import AnyPath, InputError, Options, Report
from da_core.console import notes, progress
from da_core.data import Array
from da_core.data.folders import relocated
from da_core.evaluation.classification import Predictions
from da_core.report import read_report
from da_core.storage.model_folder import vacant_for_model
from da_core.storage.outputs import claimed, staged, vacant, vacant_for_table
from PIL import Image

from gues import journal
from gues.batches import batches
from gues.black_box import AnswerError
from gues.calling import Calling
from gues.graders import Grader, open_grader
from gues.inbox import Inbox
from gues.probe import probe
from gues.recipes import chosen_recipe
from gues.reporting import EXAMPLES, LISTED, Example, build_report
from gues.storage import job_of, require_same_grader, restored, stored, stream_details
from gues.stream import Stream
from gues.synthetic import Camera, fundus

POLL_SECONDS, PROBE_SECONDS = 1, 60


def adapt(
    model: Grader,
    target: AnyPath,
    out: AnyPath,
    predictions: AnyPath | None,
    images: AnyPath | None,
    follow: bool,
    calling: Calling,
    options: Options,
) -> Report:
    target, out, recipe = Path(target), Path(out), chosen_recipe(options)
    named = Path(predictions or out / "predictions.csv")
    workbook = named if named.suffix.lower() == ".xlsx" else None
    table = out / "predictions.csv" if workbook else named
    if follow and not target.is_dir():
        raise InputError(f"{target}: --follow needs a folder. Check the path.")
    if images and not recipe.generator:
        raise InputError(f"The recipe {options.recipe} edits no image. Leave out --images, or use --recipe paper.")
    if images and Path(images).resolve().is_relative_to(target.resolve()):
        raise InputError(f"{images} lies in the target, so its images would be graded too. Choose another --images.")
    grader = open_grader(model, calling, options.device)
    job = job_of(grader, recipe, options.seed, target) | {"workbook": workbook and os.path.relpath(workbook, out)}
    with claimed(out, named, images):
        if continues := not options.overwrite and _holds(out, job):
            stream = restored(out, model, calling.timeout, options.device)
        else:
            _require_vacant(out, named, images, options.overwrite, target, Path(str(model)))
            stream = Stream(grader, recipe, options.seed, options.device)
        with closing(Inbox(target, out / "graded.jsonl")) as inbox:
            if continues:
                inbox.resume(table, stream.history.images)
            if inbox.rows < stream.history.images:
                raise InputError(
                    f"{out} has answered {stream.history.images} images, but {table} lists {inbox.rows}. "
                    "Give the same --predictions as before, or start again with --overwrite."
                )
            run = _Run(stream, inbox, job, out, table, workbook, images, follow, continues)
            return run.until_stopped() if follow else run.once()


@dataclass
class _Run:
    """Rows reach the file before the state that learned from them is saved, so no batch is ever learned twice."""

    stream: Stream
    inbox: Inbox
    job: dict[str, Any]
    out: Path
    table: Path
    workbook: Path | None
    images: AnyPath | None
    follow: bool
    begun: bool
    examples: deque[Example] = field(default_factory=lambda: deque(maxlen=EXAMPLES))
    unreadable: dict[str, str] = field(default_factory=dict)
    next_save: float = 0
    probed: float = field(default_factory=time.monotonic)
    unreported: bool = False

    def once(self) -> Report:
        for ids, pixels in batches(progress(self.inbox.arrivals(self._skip), "Grading"), self.stream, self._skip):
            self._answer(ids, pixels)
        return self._end()

    def until_stopped(self) -> Report:
        notes.info("Following %s into %s. Ctrl-C stops.", self.inbox.target, self.table)
        with _stop_requests() as stops:
            while not stops:
                arrivals = takewhile(lambda _: not stops, self.inbox.arrivals(self._skip, POLL_SECONDS))
                for ids, pixels in batches(arrivals, self.stream, self._skip):
                    self._answer(ids, pixels)
                self._save_if_due()
                time.sleep(POLL_SECONDS)
        return self._end()

    def _answer(self, ids: list[str], pixels: Array) -> None:
        if time.monotonic() > self.probed + PROBE_SECONDS:  # a server can get another model at any time
            require_same_grader(self.stream, self.out)
            self.probed = time.monotonic()
        try:
            answer = self.stream.answer(pixels, learn=True)
        except AnswerError as error:
            if not (rows := self._gradable(ids, pixels, error)):
                return
            ids, pixels = [ids[row] for row in rows], pixels[rows]
            answer = self.stream.answer(pixels, learn=True)
        if not (self.stream.probe or self.stream.grader.weights):
            self.stream.probe = probe(self.stream.grader, pixels.shape[1:3])
        if not self.begun:  # only now, so that a grader that does not work leaves old output alone
            self.table.unlink(missing_ok=True)
            self.inbox.log.unlink(missing_ok=True)
            stored(self.stream, self.job, learned=False).save(self.out)
            self.begun = True
        if self.images:
            for name, image in zip(ids, answer.edited, strict=True):
                with staged(Path(self.images, f"{name}.png")) as file:
                    Image.fromarray(image).save(file, compress_level=1)
        journal.append(self.table, Predictions.most_probable(ids, self.stream.grader.classes, answer.scores))
        self.inbox.mark_graded(ids)
        self.examples.extend(Example.of(ids, pixels, answer))
        self.unreadable = {name: fault for name, fault in self.unreadable.items() if name not in ids}
        self.unreported = True
        self._save_if_due()

    def _gradable(self, ids: list[str], pixels: Array, error: AnswerError) -> list[int]:
        """The images that the grader can answer one by one. If it fails on a drawing too, no image is to blame."""
        grader, rows = self.stream.grader, []
        drawing = Image.fromarray(fundus(0, Camera(), np.random.default_rng(0)))
        try:
            grader(np.array(drawing.resize((grader.calling.size or drawing.width,) * 2))[None])
        except AnswerError:
            raise error from None
        for row, name in enumerate(ids):
            try:
                grader(pixels[row : row + 1])
                rows.append(row)
            except AnswerError as fault:
                self._skip(name, InputError(f"{self.inbox.target / name}: {fault}"))
        return rows

    def _skip(self, name: str, error: InputError) -> None:
        notes.warning("Skipped %s", error)
        if len(self.unreadable) < LISTED:
            self.unreadable[name], self.unreported = str(error), True

    def _save_if_due(self) -> None:
        """Saving takes a twentieth of the time at most. A stream that has an end gets its report only then."""
        if self.begun and self.unreported and (started := time.monotonic()) >= self.next_save:
            stored(self.stream, self.job).save(self.out, self._report() if self.follow else None)
            if self.workbook and self.follow:
                journal.copy_to_workbook(self.table, self.workbook)
            self.next_save, self.unreported = started + 20 * (time.monotonic() - started), not self.follow

    def _end(self) -> Report:
        if not self.begun:
            raise InputError(f"{self.inbox.target}: holds no image that could be graded. Check the path.")
        if self.workbook:
            journal.copy_to_workbook(self.table, self.workbook)
        earlier = read_report(self.out) if (self.out / "report.json").exists() else None
        if earlier and not self.examples and earlier.evidence["unreadable"] == list(self.unreadable):
            return earlier
        stored(self.stream, self.job).save(self.out, report := self._report())
        return report

    def _report(self) -> Report:
        return build_report(self.stream, self.inbox.rows, self.examples, self.unreadable)


@contextmanager
def _stop_requests() -> Iterator[list[int]]:
    """A first Ctrl-C or SIGTERM is only noted, so that the batch in hand is finished. A second one is obeyed."""
    stops, in_main = list[int](), threading.current_thread() is threading.main_thread()

    def note(number: int, _: object) -> None:
        stops.append(number)
        signal.signal(number, usual[number])

    usual = {int(number): signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM) if in_main}
    try:
        yield stops
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)


def _holds(out: Path, job: dict[str, Any]) -> bool:
    """Whether `out` holds this very stream."""
    if not (out / "model.json").is_file() or not (earlier := stream_details(out)):
        return False
    # Files may have moved along with the model.
    now, then = ({**d, "grader": d["grader"].get("digest") or d["grader"]["name"]} for d in (job, earlier))
    then["target"] = str(relocated(Path(then["target"]), out).resolve())
    if differing := [name for name in job if now[name] != then.get(name)]:
        raise InputError(
            f"{out} holds a stream that differs in its {' and '.join(differing)}. "
            "Repeat that command to continue it, choose another --out, or pass --overwrite."
        )
    return True


def _require_vacant(out: Path, table: Path, images: AnyPath | None, overwrite: bool, *inputs: Path) -> None:
    vacant(vacant_for_model(out, overwrite), overwrite, *inputs)
    vacant_for_table(table, overwrite, *inputs, option="--predictions")
    if images:
        vacant(images, overwrite, *inputs, option="--images")
