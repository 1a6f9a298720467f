"""The verbs, once for every method. Each reads its inputs, hands data to the `Method`, and writes the result."""

import pkgutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace
from functools import reduce
from pathlib import Path
from typing import Any, ClassVar

from da_core import cli
from da_core.data import Data, Unlabelled
from da_core.data.splits import TESTING
from da_core.evaluation.scores import Scores
from da_core.method import Method, Predictor
from da_core.options import DEFAULTS, AnyPath, Arguments, Options
from da_core.report import Report, about
from da_core.settings import merged
from da_core.storage.cache import forget_digests
from da_core.storage.model_folder import SOURCE_FOLDER, StoredModel, vacant_for_model
from da_core.storage.outputs import claimed
from da_core.verdict import decide

type Model = AnyPath | Predictor


class Workflow:
    """A method's Python API, its command (`main`), and its entry point in the group `da_core.methods`.

    `method` may be given as `module:Class`, so that `--help` does not wait for torch. `wording` replaces help texts:
    its keys are a verb, a parameter, or `verb.parameter`. A subclass adds a verb by defining it and listing it.
    From Python, data may be arrays or tensors, a model may be a `Predictor`, and without `out` nothing is written.
    """

    SOURCE_FREE: ClassVar[bool] = False
    verbs: ClassVar[Sequence[str]] = ("train", "adapt", "predict", "evaluate")

    def __init__(
        self,
        name: str,
        method: type[Method[Any]] | str,
        summary: str = "",
        arguments: type[Arguments] = Arguments,
        wording: Mapping[str, str] | None = None,
    ) -> None:
        self.name, self.method, self.summary, self.arguments = name, method, summary, arguments
        self.wording = wording or {}

    def train(self, source: Data, out: AnyPath | None = None, *, options: Options = DEFAULTS, **own: Any) -> Predictor:
        """Train the source-only model.

        Parameters
        ----------
        source
            Labelled data from the domain that you know.
        out
            The model folder to write.
        """
        with self.job("train", options, own, out) as method:
            folder = _ready(method, out)
            model: Predictor = method.train(method.read_source(source))
            if folder:
                _write(method, model, folder)
            return model

    def adapt(
        self,
        source: Data,
        target: Data,
        out: AnyPath | None = None,
        *,
        model: Model | None = None,
        options: Options = DEFAULTS,
        **own: Any,
    ) -> Report:
        """Adapt to a new site without its labels, or find that the model is better left alone.

        Parameters
        ----------
        source
            Labelled data from the domain that you know.
        target
            The same kind of data from the new site. Labels are not read.
        out
            The model folder to write. It holds report.html.
        model
            The folder that train wrote for this source, which saves training it again.
        """
        with self.job("adapt", options, own, out) as method:
            folder = _ready(method, out)
            home, away = method.read_source(source), method.read_target(target)
            start = method.train(home) if model is None else opened(method, model)
            return _adapted(method, start, home, away, folder, source=source, target=target, model=model)

    def predict(
        self, model: Model, data: Data, /, out: AnyPath | None = None, *, options: Options = DEFAULTS, **own: Any
    ) -> Any:
        """Write the model's answer for each sample.

        Parameters
        ----------
        model
            A folder from train or adapt.
        data
            The same kind of data as the source. Labels are not read.
        out
            The table to write: .csv or .xlsx.
        """
        with self.job("predict", options, own, out) as method:
            inputs = method.task.unlabelled(data)
            path = out and method.task.vacant(out, options.overwrite, inputs)
            answers = opened(method, model).predict(inputs, options.device)
            if path:
                method.task.write(answers, inputs, path)
            return answers

    def evaluate(self, model: Model, data: Data, /, *, options: Options = DEFAULTS, **own: Any) -> Scores:
        """Score a model on labelled data.

        Parameters
        ----------
        model
            A folder from train or adapt.
        data
            Labelled data. Of data with splits, test is used, or else val.
        """
        with self.job("evaluate", options, own) as method:
            truth = method.task.labelled(data, TESTING)
            return method.evaluate(opened(method, model), truth)

    def load(self, model: AnyPath, *, options: Options = DEFAULTS, **own: Any) -> Predictor:
        """A model in memory, for many calls. It takes the method's own options as `predict` does."""
        with self.job("predict", options, own) as method:
            return opened(method, model)

    def save(self, model: Predictor, out: AnyPath, *, options: Options = DEFAULTS) -> None:
        """Write a model in memory as a model folder."""
        with claimed(out):
            StoredModel(self.name, *model.state()).save(vacant_for_model(out, options.overwrite))

    def main(self, words: Sequence[str] | None = None) -> int:
        verbs = [cli.command(getattr(self, verb), self.arguments, self.wording) for verb in self.verbs]
        return cli.run(self.name, self.summary, verbs, words)

    @contextmanager
    def job(self, verb: str, options: Options, own: Mapping[str, Any], *outs: AnyPath | None) -> Iterator[Method[Any]]:
        """The method for one call of `verb`, which has its outputs to itself meanwhile."""
        taken = {field.name: field.metadata for field in fields(self.arguments) if verb in field.metadata["verbs"]}
        for name, value in own.items():
            if name not in taken:
                raise TypeError(f"{self.name}'s {verb}() has no argument {name!r}")
            if value is not None and (key := taken[name]["setting"]):
                nested = reduce(lambda inner, part: {part: inner}, reversed(key.split(".")), value)
                options = replace(options, settings=merged(options.settings, nested))
        kind = pkgutil.resolve_name(self.method) if isinstance(self.method, str) else self.method
        forget_digests()
        method = kind(self.name, options, self.arguments(**own))
        with claimed(*outs), method.resources:
            yield method


class SourceFreeWorkflow(Workflow):
    """For a method that adapts a trained model, with no source data."""

    SOURCE_FREE = True

    def adapt(  # type: ignore[override]
        self, model: Model, target: Data, out: AnyPath | None = None, *, options: Options = DEFAULTS, **own: Any
    ) -> Report:
        """Adapt a model to a new site without labels or source data, or find that it is better left alone.

        Parameters
        ----------
        model
            A folder from train.
        target
            Data from the new site. Labels are not read.
        out
            The model folder to write. It holds report.html.
        """
        with self.job("adapt", options, own, out) as method:
            folder, away = _ready(method, out), method.read_target(target)
            return _adapted(method, opened(method, model), None, away, folder, target=target, model=model)


def opened[P: Predictor](method: Method[P], model: Any) -> P:
    return model if isinstance(model, method.predictor) else method.load(model)


def _ready(method: Method[Any], out: AnyPath | None) -> Path | None:
    """Refuse a wrong setting or a taken output before any work."""
    _ = method.recipe
    return None if out is None else vacant_for_model(out, method.options.overwrite)


def _adapted(
    method: Method[Any], start: Predictor, source: Any, target: Unlabelled[Any], out: Path | None, /, **given: object
) -> Report:
    model, verdict = decide(start, method.candidates(start, source, target), method.falls_back)
    report = Report.of(verdict, method.findings, about(method.name, method.options.recipe, **given, out=out), model)
    if out:
        _write(method, model, out, report, None if model is start else start)
    return report


def _write(
    method: Method[Any], model: Predictor, out: Path, report: Report | None = None, start: Predictor | None = None
) -> None:
    def stored(predictor: Predictor) -> StoredModel:
        details, weights = predictor.state()
        return StoredModel(method.name, {"settings": method.recipe.model_dump(mode="json"), **details}, weights)

    with stored(model).saving(vacant_for_model(out, method.options.overwrite), report) as folder:
        method.findings.write_tables(folder)
        if start:
            stored(start).save(folder / SOURCE_FOLDER)
