"""An interpreter that can import detectron2, which PyPI does not carry: this one, the user's, or one built once."""

import asyncio
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime
from importlib.metadata import version
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

from da_core import InputError
from da_core.console import notes
from da_core.storage.cache import fingerprint
from filelock import FileLock
from platformdirs import user_cache_path

CHANNEL = "conda-forge"
PACKAGES = (
    *("detectron2 0.6.*", "python 3.12.*", "pytorch >=2.10", "charset-normalizer", "cyclopts >=4", "filelock"),
    *("imagecodecs", "jinja2", "openpyxl", "pandas", "platformdirs", "pydantic >=2.7", "pytest", "rich"),
    *("safetensors", "scikit-learn", "timm >=1.0.20"),
)
# Packages published later are not considered, so that every machine builds the same environment.
AS_OF = datetime(2027, 1, 5, tzinfo=UTC)
OFFLINE_CURE = "Set IRG_SFOD_PYTHON to a Python that has detectron2 and the dependencies of irg-sfod."


def has_detectron2() -> bool:
    return find_spec("detectron2") is not None


def interpreter() -> Path:
    """`$IRG_SFOD_PYTHON` if it is set; this Python if it has detectron2; otherwise ours, built on first use."""
    if named := os.environ.get("IRG_SFOD_PYTHON"):
        if not (found := shutil.which(Path(named).expanduser())):
            raise InputError(f"IRG_SFOD_PYTHON is {named}, which is not a program. {OFFLINE_CURE}")
        return Path(found)
    if has_detectron2():
        return Path(sys.executable)
    home = Path(os.environ.get("IRG_SFOD_HOME") or user_cache_path("irg-sfod")).resolve()
    prefix = home / f"detectron2-{fingerprint(PACKAGES, str(AS_OF), _cuda())[:12]}"
    # Conda environments cannot be moved into place, so a marker, written last, tells a whole one from a torn one.
    if not (marker := prefix / "complete").exists():
        home.mkdir(parents=True, exist_ok=True)
        with FileLock(prefix.with_suffix(".lock")):
            if not marker.exists():
                shutil.rmtree(prefix, ignore_errors=True)
                _build(prefix)
                marker.touch()
    return prefix / "bin" / "python"


@contextmanager
def lent_packages() -> Iterator[dict[str, str]]:
    """Environment variables under which another interpreter imports this very irg-sfod and da-core.

    Lending them, instead of installing copies, means that the two sides can never differ in version.
    """
    with tempfile.TemporaryDirectory(prefix="irg-sfod-") as folder:
        for package in ("da_core", "irg_sfod"):
            Path(folder, package).symlink_to(str(files(package)))
            (metadata := Path(folder, f"{package}.dist-info")).mkdir()
            (metadata / "METADATA").write_text(f"Name: {package}\nVersion: {version(package)}\n", "utf-8")
        inherited = {name: value for name, value in os.environ.items() if name != "PYTHONHOME"}
        if not os.environ.get("IRG_SFOD_PYTHON"):  # the user's own packages must not shadow those that we built
            inherited["PYTHONNOUSERSITE"] = "1"
        # A notebook's MPLBACKEND names a module that the other interpreter lacks.
        yield inherited | {"PYTHONPATH": folder, "PYTHONSAFEPATH": "1", "MPLBACKEND": "agg"}


def _cuda() -> list[str]:
    """The major version of CUDA that this machine's driver serves, if any. The solver's choice of builds follows it."""
    from rattler import VirtualPackage

    found = [package.into_generic() for package in VirtualPackage.detect()]
    return [str(package.version).partition(".")[0] for package in found if package.name.normalized == "__cuda"]


def _build(prefix: Path) -> None:
    try:
        with ThreadPoolExecutor(1) as thread:  # a notebook's own thread already runs an event loop
            thread.submit(asyncio.run, _install(prefix)).result()
        # Proves the build and leaves its bytecode, without which every start would take three times as long.
        modules = "cyclopts, detectron2.modeling, matplotlib.figure, pydantic.main, rich.progress, timm"
        subprocess.run([prefix / "bin" / "python", "-I", "-W", "ignore", "-c", f"import {modules}"], check=True)
    except Exception as error:  # rattler's exceptions share no base class
        raise InputError(f"detectron2 could not be installed from {CHANNEL} ({error}). {OFFLINE_CURE}") from error


async def _install(prefix: Path) -> None:
    from rattler import VirtualPackage, install, solve

    notes.warning("detectron2 is not installed here. Looking it up in the %s channel.", CHANNEL)
    # The virtual packages describe this machine: with a CUDA driver among them, the solver prefers CUDA builds.
    records = await solve([CHANNEL], PACKAGES, virtual_packages=VirtualPackage.detect(), exclude_newer=AS_OF)
    megabytes = sum(record.size or 0 for record in records) / 1e6
    notes.warning("Downloading %d packages (%.0f MB) into %s. This happens once.", len(records), megabytes, prefix)
    await install(records, prefix, show_progress=sys.stderr.isatty())
