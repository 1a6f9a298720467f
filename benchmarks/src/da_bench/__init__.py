"""The harness: suites of cross-domain tasks, logged to MLflow."""

import os

# MLflow reads these on import, here and in the UI's server, which inherits them.
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["DO_NOT_TRACK"] = "true"
# MLflow would retry a request for minutes. The harness goes on working instead, and sends its results later.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
