"""A saved view of MLflow's table of runs, which otherwise shows no score."""

import json

from mlflow import MlflowClient
from mlflow.entities import Experiment

from da_bench.tracking.reading import connect, experiments
from da_bench.tracking.store import Store

VIEW, NAME = "gains", "attributes.`Run Name`"
FIRST = [*(f"metrics.`{name}`" for name in ("source_only", "adapted", "gain")), "tags.`verdict`", "tags.`metric`"]
COLUMNS = [
    *FIRST,
    "tags.`method`",
    "tags.`recipe`",
    *(f"metrics.`{name}`" for name in ("gain_low", "gain_high", "supervised")),
]
LAYOUT = {
    "selectedColumns": COLUMNS,
    "columnOrder": [NAME, *COLUMNS],
    # Narrow, since MLflow opens a side panel that leaves a laptop's screen 750 pixels for the table.
    "columnWidths": {NAME: 240} | dict.fromkeys(COLUMNS, 110) | dict.fromkeys(FIRST, 84),
}
TAGS = {"mlflow.experimentKind": "custom_model_development", f"mlflow.sharedViewState.{VIEW}": json.dumps(LAYOUT)}


def run_tables(store: Store) -> dict[str, str]:
    """For each experiment, the UI's page with its table of runs. The front page would open a view that has none."""
    with store.lock():
        client = connect(store)
        found = [item for item in experiments(client) if item.name != "Default"]
        for item in found:
            _keep_current(client, item)
    query = f"workflowType=machine_learning&viewStateShareKey={VIEW}"
    return {item.name: f"#/experiments/{item.experiment_id}/runs?{query}" for item in found}


def _keep_current(client: MlflowClient, experiment: Experiment) -> None:
    for name, value in TAGS.items() - experiment.tags.items():
        client.set_experiment_tag(experiment.experiment_id, name, value)
