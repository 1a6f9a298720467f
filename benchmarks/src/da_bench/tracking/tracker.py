"""Writing runs to MLflow. A run is written whole once it has ended, and counts only when its status says so."""

import json
import re
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from da_core import InputError
from da_core.report import read_report
from da_core.storage.cache import fingerprint
from da_core.storage.model_folder import read_details
from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, Run, RunTag

from da_bench.records import Record, Result, mean_of, verdict_of
from da_bench.suites import flattened
from da_bench.tracking import views
from da_bench.tracking.artifacts import gather, may_hold_samples, package
from da_bench.tracking.reading import ASKED, PARENT, connect, newest, record_of, search
from da_bench.tracking.store import Store


@dataclass(frozen=True)
class Tracker:
    """Reports can show patients' images, so they leave this machine only if asked. A model with samples never does."""

    client: MlflowClient
    store: Store
    suite: str
    experiment: str
    is_local: bool
    upload_reports: bool

    @classmethod
    def open(cls, store: Store, suite: str, upload_reports: bool) -> Tracker:
        with store.lock():
            client = connect(store)
            if not (found := client.get_experiment_by_name(suite)):
                artifacts = None if store.is_server else store.artifacts.as_uri()
                found = client.get_experiment(client.create_experiment(suite, artifacts, views.TAGS))
        if found.lifecycle_stage != "active":
            raise InputError(f"The experiment {suite!r} was deleted. Restore it with `mlflow experiments restore`.")
        # A local database may have an experiment whose files go to a bucket.
        is_local = store.is_local and urlsplit(found.artifact_location).scheme in ("file", "")
        return cls(client, store, suite, found.experiment_id, is_local, upload_reports)

    def finished(self) -> dict[str, Record]:
        """The finished runs, by identity."""
        runs = search(self.client, self.experiment, finished=True, kind="seed")
        return {run.data.tags["identity"]: record_of(run) for run in runs}

    def log(self, result: Result) -> None:
        """Unless another harness has logged it. Earlier tries, failed or half written, make way."""
        record = result.record
        with self.store.lock():
            earlier = search(self.client, self.experiment, attempt=_attempt(record))
            for run in earlier:
                if run.info.status != "FINISHED":
                    self.client.delete_run(run.info.run_id)
            same = (run for run in earlier if run.data.tags["identity"] == record.tags["identity"])
            if not any(run.info.status == "FINISHED" for run in same):
                self._write(result)

    def recall(self, records: Sequence[Record]) -> None:
        """Make finished runs count as the newest again, as when a change of settings, data or code has been undone."""
        identities, attempts = {record.tags["identity"] for record in records}, set(map(_attempt, records))
        with self.store.lock():
            runs = [(run.info, record_of(run)) for run in search(self.client, self.experiment, kind="seed")]
            versions = Counter(name for name, _ in {(record.name, record.tags.get("series")) for _, record in runs})
            for info, record in runs:
                if info.status != "FINISHED" and record.tags["attempt"] in attempts:
                    self.client.delete_run(info.run_id)
                elif record.tags["identity"] in identities and (versions[record.name] > 1 or "sweep" in record.tags):
                    self.client.set_tag(info.run_id, ASKED, int(1000 * time.time()))
                    self._average(self.client.get_run(info.run_id))

    def _write(self, result: Result) -> None:
        record, client = result.record, self.client
        tags = {"suite": self.suite, "kind": "seed", **record.name._asdict(), "seed": str(record.seed)}
        tags |= {"attempt": _attempt(record), **{name: value[:5000] for name, value in record.tags.items()}}
        name = f"{record.name} · seed {record.seed}"
        run = client.create_run(self.experiment, int(1000 * result.started), tags, name).info.run_id
        params = _params(result)
        client.log_batch(run, params=params)
        log_metrics(client, run, _points(result))
        if result.inputs:
            client.log_inputs(run, _inputs(result))
        self._send_files(run, result)
        # The parent first: were the run finished and its parent not, nothing would come back to mend it.
        if not record.failure:
            self._nest(run, result, [param for param in params if param.key != "seed"])
        client.set_terminated(run, "FAILED" if record.failure else "FINISHED")

    def _send_files(self, run: str, result: Result) -> None:
        method, unabridged = result.record.name.method, self.is_local or self.upload_reports
        with tempfile.TemporaryDirectory() as folder:
            gather(Path(folder), result, unabridged)
            if result.model and (self.is_local or not may_hold_samples(result.model)):
                package(result.model, method, Path(folder, "model"), unabridged)
            elif result.model:
                kept = self.store.folder.resolve() / "models" / result.record.tags["identity"][:24]
                package(result.model, method, kept, with_side_files=True)
                self.client.set_tag(run, "local_model", str(kept))
            self.client.log_artifacts(run, folder)

    def _nest(self, run: str, result: Result, params: list[Param]) -> None:
        """From a second seed on, put the seeds under a parent that holds their mean."""
        if parent := self._average(self.client.get_run(run)):
            self.client.log_batch(parent, params=[] if self.client.get_run(parent).data.params else params)
            self.client.log_inputs(parent, _inputs(result))

    def _average(self, latest: Run) -> str | None:
        """Bring the parent up to date with the newest run of each seed, as the report chooses them."""
        client, record = self.client, record_of(latest)
        alike = search(client, self.experiment, finished=True, kind="seed", setup=record.tags["setup"])
        others = [run for run in newest(alike) if record_of(run).seed != record.seed]
        if not others:
            return None
        records, parents = (
            [record_of(run, client) for run in (latest, *others)],
            [r.data.tags.get(PARENT) for r in alike],
        )
        means = search(client, self.experiment, kind="mean", setup=record.tags["setup"])
        living = (parent for parent in parents if parent and client.get_run(parent).info.lifecycle_stage == "active")
        if not (parent := means[0].info.run_id if means else next(living, None)):
            tags = {"suite": self.suite, "kind": "mean", **record.name._asdict(), "setup": record.tags["setup"]}
            began = min(run.info.start_time for run in others)
            parent = client.create_run(self.experiment, began, tags, str(record.name)).info.run_id
        summary = {"verdict": verdict_of(records), "seeds": " ".join(map(str, sorted(r.seed for r in records)))}
        summary |= {"metric": record.tags["metric"]} if "metric" in record.tags else {}
        client.log_batch(parent, tags=[RunTag(name, value) for name, value in summary.items()])
        log_metrics(client, parent, _scores(mean_of(records)))
        children = {run.info.run_id for run in (latest, *others)}
        for run in (latest, *alike):
            if run.info.run_id in children and run.data.tags.get(PARENT) != parent:
                client.set_tag(run.info.run_id, PARENT, parent)
        for run in alike:
            if run.info.run_id not in children and PARENT in run.data.tags:
                client.delete_tag(run.info.run_id, PARENT)
        client.set_terminated(parent)
        return parent


def log_metrics(client: MlflowClient, run: str, points: Iterable[tuple[str, int, float]]) -> None:
    """Log (name, step, value) points, a thousand to a request."""
    now = int(1000 * time.time())
    client.log_batch(run, metrics=[Metric(_key(name), value, now, step) for name, step, value in points])


def _attempt(record: Record) -> str:
    """Shared by all tries at one task, recipe and seed, so that a success clears the failure that it mends."""
    return fingerprint(record.name, record.seed)


def _scores(record: Record) -> list[tuple[str, int, float]]:
    """Rounded, since the UI prints every digit."""
    return [(name, 0, round(value, 4)) for name, value in record.metrics.items()]


def _points(result: Result) -> list[tuple[str, int, float]]:
    points = _scores(result.record)
    if result.model:
        report = read_report(result.model)
        evidence = flattened(report.evidence, "evidence/")
        points += [(name, 0, float(value)) for name, value in evidence if isinstance(value, int | float)]
        checks = [(f"check/{name}/{c.name}", c.value) for name, found in report.checks.items() for c in found]
        points += [(name, 0, value) for name, value in checks if value is not None]
        points += [(f"curve/{name}", step, value) for name, curve in report.curves.items() for step, value in curve]
    return points


def _params(result: Result) -> list[Param]:
    """What the suite gave, and over it every setting that the model records."""
    settings = dict(result.params)
    if result.model:
        stored = read_details(result.model, result.record.name.method)
        settings |= stored.get("settings", {}) | ({"encoder": stored["encoder"]} if stored.get("encoder") else {})
    return [Param(*pair) for pair in {_key(name): str(value)[:6000] for name, value in flattened(settings)}.items()]


def _inputs(result: Result) -> list[DatasetInput]:
    return [
        DatasetInput(
            Dataset(
                f"{result.record.name.dataset} {domain}"[:500],
                data.digest[:32],
                "local",
                json.dumps({"uri": str(data.path)}),
            ),
            [InputTag("mlflow.data.context", role)],
        )
        for role, (domain, data) in result.inputs.items()
    ]


def _key(name: str) -> str:
    """Class names end up in metric names, where MLflow allows few characters and nothing that looks like a path."""
    return re.sub(r"[^\w\-. /]|\.\.|(?<=/)\.(?=/|$)|^[./]|/(?=/|$)", "_", name[:250])
