"""`gues adapt`: from a folder that may keep filling, to rows in a file and state in a model folder."""

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
from da_core import InputError, Predictions, Report
from da_core.console import notes, progress
from da_core.data import Array
from da_core.data.folders import relocated
from da_core.data.images import image_statistics
from da_core.data.samples import digests
from da_core.evaluation.drift import LEAST_SAMPLES, MOST_SAMPLES, Domain
from da_core.labelling.trial import read_sheet
from da_core.models.predictor import History
from da_core.report import about, read_report
from da_core.storage.cache import fingerprint
from da_core.storage.model_folder import StoredModel, unpacking, vacant_for_model
from da_core.storage.outputs import staged, vacant, vacant_for_table
from da_core.storage.predictors import history_in, write_history
from da_core.verdict import decide
from PIL import Image

from gues.figures import EXAMPLES, LISTED, Example, findings
from gues.io import predictions, probe
from gues.io.black_box import AnswerError
from gues.io.graders import open_grader
from gues.io.watcher import Watcher
from gues.stream import Stream
from gues.synthetic import SIDE

POLL_SECONDS, PROBE_SECONDS = 1, 60
LOOKS = "image_statistics.npy"


class Run:
    """Rows reach the file before the state that learned from them is saved, so no batch is ever learned twice."""

    def __init__(self, method: Any, model: Any, target: Path, out: Path, labels: Any) -> None:
        options, own = method.options, method.arguments
        if own.follow and not target.is_dir():
            raise InputError(f"{target}: --follow needs a folder. Check the path.")
        if own.images and not method.recipe.generator:
            raise InputError(f"The recipe {options.recipe} edits no image. Leave out --images, or use --recipe paper.")
        if own.images and Path(own.images).resolve().is_relative_to(target.resolve()):
            raise InputError(f"{own.images} lies in the target, so it would be graded too. Choose another --images.")
        grader = model.grader if isinstance(model, Stream) else open_grader(model, own.calling, options.device)
        self.stream, self.own, self.target, self.out = Stream(grader, method.recipe, options), own, target, out
        method.grader = grader
        self.about = about("gues", options.recipe, target=target, model=grader.name, labels=labels, out=out)
        self.about |= method.repeated
        self.home = model.history if isinstance(model, Stream) else history_in(model)
        named = Path(own.predictions or out / "predictions.csv")
        self.workbook = named if named.suffix.lower() == ".xlsx" else None
        self.table = out / "predictions.csv" if self.workbook else named
        data: Any = None if labels is None else method.read_target(target)
        sheet, learned = read_sheet(method, labels, data), dict[str, str]()
        if sheet:
            typed = [sheet.truth.classes[label] for label in sheet.truth.labels]
            learned = dict(zip(digests(data.take(sheet.rows)), typed, strict=True))
        self.learned = frozenset(learned)
        self.job = {
            "target": str(target.resolve()),
            "workbook": self.workbook and os.path.relpath(named, out),
            "labels": fingerprint(learned) if learned else None,
        }
        self.begun = not options.overwrite and (out / "model.json").is_file() and self._resumed()
        if not self.begun:
            inputs = target, Path(grader.name)
            vacant(vacant_for_model(out, options.overwrite), options.overwrite, *inputs)
            vacant_for_table(named, options.overwrite, *inputs, option="--predictions")
            if own.images:
                vacant(own.images, options.overwrite, *inputs, option="--images")
        if sheet and not (self.stream.regrader and self.stream.regrader.lesson):
            method.teach(self.stream, data, sheet)
        self.looks = deque[Array](maxlen=MOST_SAMPLES)
        if self.begun and (out / LOOKS).exists():
            with unpacking(out):
                self.looks.extend(np.load(out / LOOKS))
        self.examples, self.unreadable = deque[Example](maxlen=EXAMPLES), dict[str, str]()
        self.next_save, self.probed, self.unsaved = 0.0, time.monotonic(), False

    def finish(self) -> Report:
        with closing(Watcher(self.target, self.table, self.out / "graded.jsonl", self._skip)) as self.watcher:
            if self.begun:
                self.watcher.resume(self.stream.means.images)
            if self.own.follow:
                self._follow()
            else:
                self._grade(progress(self.watcher.arrivals(), "Grading"))
        if not self.begun:
            raise InputError(f"{self.target}: holds no image that could be graded. Check the path.")
        earlier = read_report(self.out) if (self.out / "report.json").exists() else None
        if earlier and not (self.examples or self.workbook) and earlier.evidence["unreadable"] == list(self.unreadable):
            return earlier
        self._save(report := self._report())
        return report

    def _resumed(self) -> bool:
        """Whether `out` holds a stream. It must be this very one, although its files may have moved together."""
        if "target" not in (stored := StoredModel.load(self.out, "gues")).details:
            return False
        with unpacking(self.out):
            now, then = self.stream.state()[0] | self.job, dict(stored.details)
            then["target"] = str(relocated(Path(then["target"]), self.out).resolve())
            server = ["grader"] if self.stream.grader.record["kind"] == "server" else []  # `resume` lets one move
            if differing := [k for k in (*server, "options", "settings", "seed", *self.job) if now[k] != then.get(k)]:
                raise InputError(
                    f"{self.out} holds a stream that differs in its {' and '.join(differing)}. "
                    "Repeat that command to continue it, choose another --out, or pass --overwrite."
                )
            self.stream.resume(stored)
        return True

    def _follow(self) -> None:
        """A first Ctrl-C or SIGTERM is only noted, so that the batch in hand is finished. A second one is obeyed."""
        notes.info("Following %s into %s. Ctrl-C stops.", self.target, self.table)
        with ExitStack() as usual_handlers:
            stopping = threading.Event()

            def stop(*_: object) -> None:
                stopping.set()
                usual_handlers.close()

            for number in (signal.SIGINT, signal.SIGTERM) * (threading.current_thread() is threading.main_thread()):
                usual_handlers.callback(signal.signal, number, signal.signal(number, stop))
            while not stopping.is_set():
                self._grade(takewhile(lambda _: not stopping.is_set(), self.watcher.arrivals(POLL_SECONDS)))
                self._save_if_due()
                time.sleep(POLL_SECONDS)

    def _grade(self, files: Iterable[tuple[str, Path]]) -> None:
        for ids, pixels in self.stream.batches(self._noting_looks(files), self._skip):
            if time.monotonic() > self.probed + PROBE_SECONDS:  # a server can get another model at any time
                probe.require_same_grader(self.stream.grader, self.stream.grader.record, self.out)
                self.probed = time.monotonic()
            try:
                self._answer(ids, pixels)
            except AnswerError as error:
                if rows := self._gradable(ids, pixels, error):
                    self._answer([ids[row] for row in rows], pixels[rows])

    def _noting_looks(self, files: Iterable[tuple[str, Path]]) -> Iterator[tuple[str, Path]]:
        """`predict` warns of images that are unlike the latest of these."""
        for name, file in files:
            with suppress(InputError):  # grading names the fault
                self.looks.extend(image_statistics([file]))
            yield name, file

    def _gradable(self, ids: list[str], pixels: Array, error: AnswerError) -> list[int]:
        """The images that the grader can answer one by one. If it fails on a drawing too, no image is to blame."""
        grader, rows = self.stream.grader, []
        try:
            grader(probe.drawing(0, (grader.calling.size or SIDE,) * 2))
        except AnswerError:
            raise error from None
        for row, name in enumerate(ids):
            try:
                grader(pixels[row : row + 1])
                rows.append(row)
            except AnswerError as fault:
                self._skip(name, InputError(f"{self.target / name}: {fault}"))
        return rows

    def _answer(self, ids: list[str], pixels: Array) -> None:
        answer, grader = self.stream.answer(pixels, learn=True), self.stream.grader
        if not (grader.probe or grader.weights):
            grader.probe = probe.probed(grader, pixels.shape[1:3])
        if not self.begun:  # only now, so that a grader that does not work leaves old output alone
            self.table.unlink(missing_ok=True)
            self.watcher.log.unlink(missing_ok=True)
            StoredModel("gues", self.stream.state()[0] | self.job, grader.weights).save(self.out)
            self.begun = True
        for row, name in enumerate(ids):
            self.unreadable.pop(name, None)
            self.examples.append((name, pixels[row], answer, row))
            if self.own.images:
                with staged(Path(self.own.images, f"{name}.png")) as file:
                    Image.fromarray(answer.edited[row]).save(file, compress_level=1)
        self.watcher.record(Predictions.most_probable(ids, grader.classes, answer.scores))
        self.unsaved = True
        self._save_if_due()

    def _skip(self, name: str, error: InputError) -> None:
        notes.warning("Skipped %s", error)
        if len(self.unreadable) < LISTED:
            self.unreadable[name], self.unsaved = str(error), True

    def _save_if_due(self) -> None:
        """Saving takes a twentieth of the time at most. A stream that has an end gets its report only then."""
        if self.begun and self.unsaved and (started := time.monotonic()) >= self.next_save:
            self._save(self._report() if self.own.follow else None)
            self.next_save, self.unsaved = started + 20 * (time.monotonic() - started), False

    def _save(self, report: Report | None) -> None:
        details, weights = self.stream.state()
        site = (Domain.of(np.array(self.looks)),) if len(self.looks) >= LEAST_SAMPLES else ()
        self.stream.remember(History(self.home.domains + site, self.home.learned | self.learned))
        with StoredModel("gues", details | self.job, weights).saving(self.out, report) as folder:
            write_history(self.stream, folder)
            np.save(folder / LOOKS, np.array(self.looks))
        if report and self.workbook:
            predictions.copy_to_workbook(self.table, self.workbook)

    def _report(self) -> Report:
        _, verdict = decide(self.stream.grader, self.stream.candidates())
        found = findings(self.stream, self.watcher.rows, self.examples, self.unreadable)
        return Report.of(verdict, found, self.about, self.stream)
