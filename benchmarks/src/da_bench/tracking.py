"""Logging a job as one MLflow run."""

import json
import logging
import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from da_core import InputError
from da_core.models import versions
from da_core.report import read_report
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

from da_bench.jobs import Job, Outcome
from da_bench.store import Store

# A saved view of the table of runs, which otherwise shows no score.
VIEW = "gains"
COLUMNS = [
    *(f"metrics.`{name}`" for name in ("source_only", "adapted", "supervised", "gain")),
    *(f"tags.`{name}`" for name in ("task", "recipe", "verdict")),
]


@dataclass(frozen=True)
class Tracker:
    """Reports can show patients' images, so `report.html` goes to a remote store only with `upload_reports`."""

    client: MlflowClient
    experiment: str
    with_pictures: bool

    @classmethod
    def open(cls, store: Store, suite: str, upload_reports: bool) -> "Tracker":
        logging.getLogger("mlflow").setLevel(logging.WARNING)
        if not store.chosen:
            store.folder.mkdir(parents=True, exist_ok=True)
        client = MlflowClient(store.uri)
        if not (found := client.get_experiment_by_name(suite)):
            artifacts = None if store.is_server else (store.folder.resolve() / "artifacts").as_uri()
            view = json.dumps({"selectedColumns": COLUMNS})
            tags = {"mlflow.experimentKind": "custom_model_development", f"mlflow.sharedViewState.{VIEW}": view}
            found = client.get_experiment(client.create_experiment(suite, artifacts, tags))
        if found.lifecycle_stage != "active":
            raise InputError(f"The experiment {suite!r} was deleted. Restore it with `mlflow experiments restore`.")
        return cls(client, found.experiment_id, store.is_local or upload_reports)

    def start(self, job: Job, data_fingerprint: str) -> str:
        benchmark = job.benchmark
        tags = {"suite": job.suite, "dataset": benchmark.dataset, "task": job.task, "method": benchmark.method}
        tags |= {"recipe": job.recipe, "seed": str(job.seed), "data_fingerprint": data_fingerprint}
        tags |= {f"version.{package}": number for package, number in versions(benchmark.method).items()}
        name = f"{benchmark.dataset} {job.task} · {benchmark.method} {job.recipe} · seed {job.seed}"
        return self.client.create_run(self.experiment, tags=tags, run_name=name).info.run_id

    def finish(self, run: str, job: Job, outcome: Outcome) -> None:
        now, report = int(1000 * time.time()), read_report(job.model)
        points = [(name, 0, value) for name, value in outcome.metrics.items()]
        points += [(f"curve/{name}", step, value) for name, curve in report.curves.items() for step, value in curve]
        stored = json.loads((job.model / "model.json").read_text("utf-8"))
        settings = {"recipe": job.recipe, "seed": job.seed, "data": job.benchmark.options}
        settings |= {"encoder": stored["encoder"]} if stored.get("encoder") else {}
        self.client.log_batch(
            run,
            metrics=[Metric(_key(name), value, now, step) for name, step, value in points],
            params=[Param(_key(name), str(value)) for name, value in _flat(settings | stored.get("settings", {}))],
            tags=[RunTag("verdict", outcome.verdict), RunTag("metric", outcome.metric)],
        )
        for name in ("report.json", "report.html") if self.with_pictures else ("report.json",):
            self.client.log_artifact(run, str(job.model / name))
        self.client.set_terminated(run)

    def fail(self, run: str, log: str, status: str = "FAILED") -> None:
        self.client.log_text(run, log, "log.txt")
        self.client.set_terminated(run, status)


def run_tables(store: Store) -> dict[str, str]:
    """For each experiment, the UI's page with its table of runs. The front page would open a view that has none."""
    query = f"workflowType=machine_learning&viewStateShareKey={VIEW}"
    found = MlflowClient(store.uri).search_experiments()
    return {item.name: f"#/experiments/{item.experiment_id}/runs?{query}" for item in found if item.name != "Default"}


def _flat(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, value in values.items():
        yield from _flat(value, f"{prefix}{name}.") if isinstance(value, Mapping) else [(f"{prefix}{name}", value)]


def _key(name: str) -> str:
    """Class names end up in metric names, where MLflow allows few characters."""
    return re.sub(r"[^\w\-. /]|\.\.|/(?=/|$)", "_", name)[:250]
