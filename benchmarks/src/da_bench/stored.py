"""Opening the MLflow store, and reading runs from it."""

import json
import logging
import tempfile
from pathlib import Path

from da_core.outputs import staged
from mlflow import MlflowClient
from mlflow.entities import Run

from da_bench.records import Name, Record
from da_bench.store import Store

PARENT = "mlflow.parentRunId"
DRAWS = "draws.json"


def connect(store: Store) -> MlflowClient:
    logging.getLogger("mlflow").setLevel(logging.WARNING)
    if store.database and not store.database.exists():
        # MLflow builds a database in many steps, and cannot open one that was left half built.
        with staged(store.database) as scratch:
            MlflowClient(f"sqlite:///{scratch.as_posix()}").search_experiments()
    return MlflowClient(store.uri)


def search(client: MlflowClient, experiment: str, finished: bool = False, **tags: str) -> list[Run]:
    """All runs with these tags, which must be hashes or our own words: a filter has no way to quote users' text."""
    terms = [f"tags.`{name}` = '{value}'" for name, value in tags.items()]
    query = " and ".join(terms + ["attributes.status = 'FINISHED'"] * finished)
    runs = list(page := client.search_runs([experiment], query))
    while page.token:
        runs += (page := client.search_runs([experiment], query, page_token=page.token))
    return runs


def record_of(run: Run, client: MlflowClient | None = None) -> Record:
    """With a `client`, the record has its bootstrap draws too."""
    tags, draws = run.data.tags, []
    if client and "identity" in tags and "gain" in run.data.metrics:
        with tempfile.TemporaryDirectory() as folder:
            draws = json.loads(Path(client.download_artifacts(run.info.run_id, DRAWS, folder)).read_bytes())
    return Record(Name(*(tags[field] for field in Name._fields)), int(tags["seed"]), tags, run.data.metrics, draws)
