"""Results on their way to the store. They are on disk already, so a server that is down loses none."""

import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from da_core import InputError
from mlflow.exceptions import MlflowException
from requests import RequestException

from da_bench.records import Record, Result
from da_bench.tracking.store import Store, without_passwords
from da_bench.tracking.tracker import Tracker

# How long a harness whose work is done waits for the store.
PATIENCE_SECONDS = 120.0
PAUSE_SECONDS = 5.0


@dataclass
class Outbox:
    store: Store
    suite: str
    upload_reports: bool
    waiting: list[Result] = field(default_factory=list)
    _tracker: Tracker | None = None
    _fault: str = ""

    def finished(self) -> dict[str, Record]:
        try:
            return self._opened().finished()
        except (MlflowException, RequestException) as error:
            if isinstance(error, MlflowException) and error.get_http_status_code() in (401, 403):
                cause = without_passwords(str(error))[:300]
                raise InputError(f"The tracking server does not let you in. Check your credentials. {cause}") from error
            self._note(error)
            return {}

    def recall(self, records: Sequence[Record]) -> None:
        try:
            self._opened().recall(records)
        except (MlflowException, RequestException) as error:
            self._note(error)

    def send(self, *results: Result) -> None:
        """Log these and all that wait. One that the store refuses goes to the back, and holds up no other."""
        self.waiting += results
        while self.waiting:
            try:
                self._opened().log(self.waiting[0])
            except (MlflowException, RequestException) as error:
                self.waiting.append(self.waiting.pop(0))
                return self._note(error)
            del self.waiting[0]
        self._fault = ""
        return None

    def drain(self) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self.waiting and time.monotonic() < deadline:
            time.sleep(PAUSE_SECONDS)
            self.send()
        if self.waiting:
            print(
                f"{len(self.waiting)} runs are not logged yet. They are kept in {self.store.folder}: "
                "run the same command again to send them.",
                file=sys.stderr,
            )

    def _opened(self) -> Tracker:
        self._tracker = self._tracker or Tracker.open(self.store, self.suite, self.upload_reports)
        return self._tracker

    def _note(self, error: Exception) -> None:
        if not self._fault:
            self._fault = without_passwords(str(error)).partition("\n")[0][:200]
            print(f"The store is down or refuses, so results wait on disk. {self._fault}", file=sys.stderr)
