"""The verbs, once for every method. Each reads its inputs, hands data to the `Method`, and writes the result."""

import pkgutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, ClassVar, Literal

from da_core import cli
from da_core.adaptation import adapted, trained, write
from da_core.console import notes
from da_core.data import Data, Unlabelled
from da_core.data.arrays import is_path
from da_core.data.splits import TESTING
from da_core.data.tables import write_table
from da_core.errors import InputError
from da_core.evaluation.drift import unfamiliar_rows
from da_core.evaluation.scores import Scores
from da_core.labelling.trial import Trial, read_sheet
from da_core.method import Method
from da_core.models.predictor import Predictor
from da_core.models.user_models import require_onnx
from da_core.options import DEFAULTS, AnyPath, Arguments, Options
from da_core.report import Report
from da_core.settings import merged, nested
from da_core.storage.cache import forget_digests
from da_core.storage.model_folder import vacant_for_model
from da_core.storage.outputs import claimed, staged, vacant, vacant_for_table
from da_core.storage.predictors import opened, saving, with_source
from da_core.verdict import Verification

type Model = AnyPath | Predictor
# A sheet, labelled data, a mapping from ids to classes, or a list of those.
type Labels = Any

NAMED = 10


class Workflow:
    """A method's Python API, its command (`main`), and its entry point in the group `da_core.methods`.

    `method` may be given as `module:Class`, so that `--help` does not wait for torch. `wording` replaces help texts:
    its keys are a verb, a parameter, or `verb.parameter`. A subclass adds a verb by defining it and listing it.
    From Python, data may be arrays or tensors, a model may be a `Predictor`, and without `out` nothing is written.
    """

    SOURCE_FREE: ClassVar[bool] = False
    verbs: ClassVar[Sequence[str]] = ("train", "adapt", "predict", "evaluate", "pick", "verify", "export")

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
            model = trained(method, method.read_source(source))
            if folder:
                write(method, model, folder)
            return model

    def adapt(
        self,
        source: Data,
        target: Data,
        out: AnyPath | None = None,
        *,
        model: Model | None = None,
        labels: Labels | None = None,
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
        labels
            Labels for some of the target to learn from, such as the filled sheet of `pick --purpose learn`.
        """
        with self.job("adapt", options, own, out) as method:
            return _adapt(method, source, target, out, model, labels)

    def predict(
        self,
        model: Model,
        data: Data,
        /,
        out: AnyPath | None = None,
        *,
        unfamiliar: AnyPath | None = None,
        options: Options = DEFAULTS,
        **own: Any,
    ) -> Any:
        """Write the model's answer for each sample, and warn of samples that are unlike its own data.

        Parameters
        ----------
        model
            A folder from train or adapt.
        data
            The same kind of data as the source. Labels are not read.
        out
            The table to write: .csv or .xlsx.
        unfamiliar
            A table to write, of all the samples that the warning is about.
        """
        with self.job("predict", options, own, out, unfamiliar) as method:
            if out and unfamiliar and Path(out).resolve() == Path(unfamiliar).resolve():
                raise InputError(f"{out}: is both --out and --unfamiliar. Give each a name of its own.")
            method.meet(model)
            inputs = method.task.unlabelled(data)
            path = out and method.task.vacant(out, options.overwrite, inputs)
            listing = unfamiliar and vacant_for_table(
                unfamiliar, options.overwrite, inputs.origin, option="--unfamiliar"
            )
            answers = (predictor := opened(method, model)).predict(inputs, options.device)
            if path:
                method.task.write(answers, inputs, path)
            strangers = _warn_of_drift(predictor, inputs, options.device)
            if listing:
                with staged(listing) as file:
                    write_table(file, ["id"], ([name] for name in strangers))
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
            method.meet(model)
            truth, predictor = method.task.labelled(data, TESTING), opened(method, model)
            if isinstance(predictor, method.predictor):
                return method.evaluate(predictor, truth)
            return Method.evaluate(method, predictor, truth)

    def pick(
        self,
        model: Model,
        target: Data,
        /,
        out: AnyPath | None = None,
        *,
        count: int | None = None,
        purpose: Literal["verify", "learn"] = "verify",
        labels: Labels | None = None,
        against: Model | None = None,
        options: Options = DEFAULTS,
        **own: Any,
    ) -> list[str]:
        """Choose the cases that are worth labelling, and write a blind sheet.

        Parameters
        ----------
        model
            A folder from adapt.
        target
            The data from the new site. Labels are not read.
        out
            The sheet to write: .csv or .xlsx.
        count
            How many cases, at most. 50 unless given.
        purpose
            To verify the gain, or to learn from with `adapt --labels`.
        labels
            The sheets of earlier rounds, whose cases are not chosen again.
        against
            Another rival than the source model: a model folder, or any tool's predictions for the target.
        """
        with self.job("pick", options, own, out) as method:
            given: list[Any] = [model, target, against, *(labels if isinstance(labels, list) else [labels])]
            inputs = [path for path in given if is_path(path)]
            path = out and method.task.vacant_for_sheet(out, *inputs, overwrite=options.overwrite)
            trial = Trial(method, model, target, labels, against, rivalled=purpose == "verify")
            cases = trial.picked(method.task.cases if count is None else count, purpose)
            if path:
                method.task.write_sheet(cases, trial.mark(purpose), path)
                then = "verify" if purpose == "verify" else "adapt"
                notes.info("%s: label its cases (%d), then give it to `%s` as --labels.", out, len(cases), then)
            return list(cases.ids)

    def verify(
        self,
        model: Model,
        target: Data,
        /,
        *,
        labels: Labels,
        out: AnyPath | None = None,
        against: Model | None = None,
        options: Options = DEFAULTS,
        **own: Any,
    ) -> Verification:
        """Measure the gain over the whole target from a few labels: better, worse or undecided.

        Parameters
        ----------
        model
            A folder from adapt.
        target
            The data from the new site, as `pick` had it.
        labels
            The filled sheet of `pick`, or labels for a random part of the target. Repeat it for each round.
        out
            A model folder to write: the better of the two models, with the report.
        against
            Another rival than the source model: a model folder, or any tool's predictions for the target.
        """
        with self.job("verify", options, own, out) as method:
            given: list[Any] = [model, target, against]
            folder = out and vacant_for_model(out, options.overwrite, *(path for path in given if is_path(path)))
            found = (trial := Trial(method, model, target, labels, against)).verified()
            if folder:
                trial.write(found, folder)
            return found

    def export(
        self, model: Model, /, out: AnyPath, *, check: Data | None = None, options: Options = DEFAULTS, **own: Any
    ) -> None:
        """Write the model as an ONNX file that runs without this toolkit, and check it against predict.

        Parameters
        ----------
        model
            A folder from train, adapt or verify.
        out
            The .onnx file to write.
        check
            Data on which the file must answer as predict does. Made-up samples unless given.
        """
        with self.job("export", options, own, out) as method:
            require_onnx("export", self.name, ("ndonnx", "onnxruntime", "onnxscript"))
            given: list[Any] = [model, check]
            path = vacant(out, options.overwrite, *filter(is_path, given))
            method.meet(model)
            predictor, data = opened(method, model), None if check is None else method.task.unlabelled(check)
            with staged(path) as scratch:
                method.export(predictor, scratch, data)

    def load(self, model: AnyPath, *, options: Options = DEFAULTS, **own: Any) -> Predictor:
        """A model in memory, for many calls. It takes the method's own options as `predict` does."""
        with self.job("predict", options, own) as method:
            return with_source(method, opened(method, model), model)

    def save(self, model: Predictor, out: AnyPath, *, options: Options = DEFAULTS) -> None:
        """Write a model in memory as a model folder."""
        with claimed(out), saving(self.name, model, vacant_for_model(out, options.overwrite)):
            pass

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
                options = replace(options, settings=merged(options.settings, nested(key, value)))
        kind = pkgutil.resolve_name(self.method) if isinstance(self.method, str) else self.method
        forget_digests()
        method = kind(self.name, options, self.arguments(**own))
        with claimed(*outs), method.resources:
            yield method


class SourceFreeWorkflow(Workflow):
    """For a method that adapts a trained model, with no source data."""

    SOURCE_FREE = True

    def adapt(  # type: ignore[override]
        self,
        model: Model,
        target: Data,
        out: AnyPath | None = None,
        *,
        labels: Labels | None = None,
        options: Options = DEFAULTS,
        **own: Any,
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
        labels
            Labels for some of the target to learn from, such as the filled sheet of `pick --purpose learn`.
        """
        with self.job("adapt", options, own, out) as method:
            return _adapt(method, None, target, out, model, labels)


def _ready(method: Method[Any], out: AnyPath | None) -> Path | None:
    """Refuse a wrong setting or a taken output before any work."""
    _ = method.recipe
    return None if out is None else vacant_for_model(out, method.options.overwrite)


def _adapt(method: Method[Any], source: Data, target: Data, out: AnyPath | None, model: Any, labels: Any) -> Report:
    if model is not None:
        method.meet(model)
    folder = _ready(method, out)
    home, away = None if source is None else method.read_source(source), method.read_target(target)
    sheet = read_sheet(method, labels, away)
    start = trained(method, home) if model is None else method.brought(model, home) or opened(method, model)
    given = {"source": source, "target": target, "model": model, "labels": labels, "out": out}
    report = adapted(method, start, home, away, sheet, **given)
    if folder:
        write(method, report.predictor, folder, report)
    return report


def _warn_of_drift(model: Predictor, data: Unlabelled[Any], device: str) -> list[str]:
    """The ids of the samples that are unlike what the model knows."""
    domains = model.history.domains
    if ids := [data.ids[row] for row in (unfamiliar_rows(model.embed(data, device), domains) if domains else ())]:
        notes.warning(
            "%s: %d of %d samples are unlike what the model was trained or adapted on, so do not trust its answers "
            "for them: %s",
            *(data.origin, len(ids), len(data)),
            ", ".join(ids[:NAMED]) + ", and more, which --unfamiliar FILE lists" * (len(ids) > NAMED),
        )
    return ids
