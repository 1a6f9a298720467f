import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

import da_bench  # noqa: F401  It turns MLflow's telemetry off, which must precede any test's import of MLflow.
import numpy as np
import pytest


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: starts servers or clusters; runs only with DA_SLOW_TESTS=1")


@pytest.fixture(autouse=True)
def _slow_only_when_asked(request):
    if request.node.get_closest_marker("slow") and not os.environ.get("DA_SLOW_TESTS"):
        pytest.skip("set DA_SLOW_TESTS=1")


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a module and its entry point where this process and its children find them, as an installer would."""

    def install(name, entry, code):
        (metadata := tmp_path / "site" / f"{name}-1.dist-info").mkdir(parents=True)
        (metadata / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
        (metadata / "entry_points.txt").write_text(f"[da_core.methods]\n{name} = {entry}\n")
        (module := metadata.with_name(f"{entry.partition(':')[0]}.py")).write_text(code)
        monkeypatch.syspath_prepend(module.parent)
        monkeypatch.setenv("PYTHONPATH", str(module.parent), prepend=os.pathsep)
        monkeypatch.delitem(sys.modules, module.stem, raising=False)
        monkeypatch.chdir(tmp_path)
        return module

    return install


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    from da_bench.tracking.reading import connect
    from da_bench.tracking.store import Store

    connect(store := Store(tmp_path_factory.mktemp("store")))
    return store.database


@dataclass
class Bench:
    """A folder with the domains home, away and far, in which suites of the toy method run."""

    folder: Path
    module: Path
    started: list = field(default_factory=list)

    def domain(self, name, offset, labelled=True):
        y = np.arange(60) % 2
        x = np.random.default_rng(0).normal(size=(60, 1)) + 3 * y[:, None] + offset
        np.savez(self.folder / "data" / name, x=x, **({"y": y} if labelled else {}))

    def suite(self, *blocks):
        """Each block is lines of TOML, with a task home→away unless they say otherwise."""
        head = '[[benchmarks]]\nmethod = "toy"\ndataset = "blobs"\n'
        own = 'source = "data/home.npz"\ntarget = "data/away.npz"\ntest = "data/away.npz"\n'
        text = "".join(f"{head}{'' if 'layout' in block else own}{block}\n" for block in blocks)
        (self.folder / "mine.toml").write_text(text)

    def run(self, *words):
        """As a new process would, which hashes the code anew."""
        from da_bench.commands import main
        from da_bench.run import identity

        for remembered in (identity.source_files, identity.code_version, identity.layouts_version):
            remembered.cache_clear()
        return main(["run", "mine.toml", *words])

    def start(self, *words, **options):
        program = shutil.which("da-bench", path=Path(sys.executable).parent)
        # A shell's background job ignores Ctrl-C, and passes that on.
        options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
        self.started.append(subprocess.Popen([program, "run", "mine.toml", *words], **options))
        return self.started[-1]

    def calls(self):
        """What the method has been asked to do since the last look."""
        lines = diary.read_text().splitlines() if (diary := self.folder / "diary").exists() else []
        diary.unlink(missing_ok=True)
        return sorted(lines)

    def runs(self, kind="seed", suite="mine"):
        from da_bench.tracking.reading import connect, search
        from da_bench.tracking.store import Store

        client = connect(Store(self.folder / "da-bench-results"))
        return search(client, client.get_experiment_by_name(suite).experiment_id, kind=kind)

    @staticmethod
    def until(condition, seconds=120):
        deadline = time.monotonic() + seconds
        while not (value := condition()):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        return value

    def waiting_worker(self):
        """The process number of the worker that waits for the file `gate`."""
        return int(self.until(lambda: (file := self.folder / "gate.pid").exists() and file.read_text()))


@pytest.fixture
def bench(tmp_path, monkeypatch, install, empty_database):
    bench = Bench(
        tmp_path, install("toy", "toy_method:workflow", Path(__file__).with_name("toy_method.py").read_text())
    )
    monkeypatch.setenv("TOY_DIARY", str(tmp_path / "diary"))
    for name in ("data", "da-bench-results"):
        (tmp_path / name).mkdir()
    shutil.copy(empty_database, tmp_path / "da-bench-results")
    for name, offset in (("home", 0), ("away", 3), ("far", -3)):
        bench.domain(name, offset)
    yield bench
    for process in bench.started:
        with process:
            process.kill()
