"""Where runs are logged: `MLFLOW_TRACKING_URI`, or else SQLite in a local folder."""

import os
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

DEFAULT_FOLDER = Path("da-bench-results")


@dataclass(frozen=True)
class Store:
    folder: Path

    @property
    def chosen(self) -> str | None:
        return os.environ.get("MLFLOW_TRACKING_URI") or None

    @property
    def database(self) -> Path:
        return self.folder.resolve() / "mlflow.db"

    @property
    def uri(self) -> str:
        return self.chosen or f"sqlite:///{self.database.as_posix()}"

    @property
    def is_server(self) -> bool:
        return self.uri.startswith(("http:", "https:", "databricks"))

    @property
    def is_local(self) -> bool:
        """Whether what is logged stays on this machine. A server on loopback may be a tunnel, so it does not count."""
        return not self.is_server and urlsplit(self.uri).scheme in ("sqlite", "file", "")
