"""The harness: suites of cross-domain tasks, logged to MLflow."""

import os

# MLflow reads these on import, here and in the UI's server, which inherits them.
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["DO_NOT_TRACK"] = "true"
