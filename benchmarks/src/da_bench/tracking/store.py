"""Where runs are logged: `MLFLOW_TRACKING_URI`, or else SQLite in a local folder."""

import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from da_core import InputError

if TYPE_CHECKING:
    from filelock import FileLock

DEFAULT_FOLDER = Path("da-bench-results")
ADDRESS_SIGNS = r"\?|%[0-9A-Fa-f]{2}"


@dataclass(frozen=True)
class Store:
    folder: Path

    def __post_init__(self) -> None:
        # In a database's address these mean something else, and the file would be made in another place.
        if not self.chosen and (sign := re.search(ADDRESS_SIGNS, str(self.folder.resolve()))):
            raise InputError(f"MLflow cannot keep a store in a path with {sign[0]!r}. Choose another --results.")

    @property
    def chosen(self) -> str | None:
        return os.environ.get("MLFLOW_TRACKING_URI") or None

    @property
    def database(self) -> Path | None:
        """The SQLite file, if the store is one."""
        is_file = self.uri.startswith("sqlite:///") and not re.search(ADDRESS_SIGNS, self.uri)
        return Path(self.uri.removeprefix("sqlite:///")) if is_file else None

    @property
    def artifacts(self) -> Path:
        """Where the runs' files lie, unless a server keeps them."""
        return self.folder.resolve() / "artifacts"

    @property
    def uri(self) -> str:
        return self.chosen or f"sqlite:///{self.folder.resolve().as_posix()}/mlflow.db"

    @property
    def is_server(self) -> bool:
        return self.uri.startswith(("http:", "https:", "databricks"))

    @property
    def is_local(self) -> bool:
        """Whether what is logged stays on this machine. A server on loopback may be a tunnel, so it does not count."""
        return not self.is_server and urlsplit(self.uri).scheme in ("sqlite", "file", "")

    def require_runs(self) -> None:
        if self.database and not self.database.exists():
            raise InputError(f"{self.database.parent} holds no runs. Start with `da-bench run`, or give --results.")

    def lock(self) -> FileLock:
        """Held while writing, by all harnesses that share the database or else the results folder."""
        from filelock import FileLock

        return FileLock(self._home() / ".mlflow.lock")

    def marker(self, purpose: str) -> Path:
        """A hidden file for this store alone."""
        name = self.database.name if self.database else hashlib.sha256(self.uri.encode()).hexdigest()[:16]
        return self._home() / f".{name}.{purpose}"

    def _home(self) -> Path:
        (folder := self.database.parent if self.database else self.folder).mkdir(parents=True, exist_ok=True)
        return folder


def without_passwords(text: str) -> str:
    return re.sub(r"://[^/\s]*@", "://", text)
