"""Running a job where detectron2 is: in this process if it can be imported, and otherwise in another interpreter."""

import json
import os
import subprocess
import sys
import tempfile
import warnings
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from da_core import AnyPath, InputError, Options

# glibc hands large blocks back to the system at once, and torch then pays for fresh pages at every step.
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**30), "MALLOC_TRIM_THRESHOLD_": str(2**30)}


def call(job: str, options: Options, **paths: AnyPath | None) -> None:
    """Run a function of `irg_sfod.workflow`. Its inputs and results are files."""
    from irg_sfod import environment

    values = asdict(options) | {"settings": dict(options.settings)}
    if (python := environment.interpreter()) == Path(sys.executable) and environment.has_detectron2():
        return _run(job, values, paths)
    with tempfile.TemporaryDirectory(prefix="irg-sfod-") as folder, environment.lent_packages() as variables:
        refusal = Path(folder, "refusal")
        command = [str(python), "-c", f"from {__name__} import serve; serve()", str(refusal)]
        text = json.dumps([job, values, paths], default=os.fspath)
        status = subprocess.run(command, input=text, text=True, env=KEEP_MEMORY | variables).returncode
        if refusal.exists():
            raise InputError(json.loads(refusal.read_text("utf-8")))
    if status < 0:
        raise OSError(f"`{job}` was ended by signal {-status}. If memory ran out, lower the batch or the image size.")
    if status:
        raise RuntimeError(f"`{job}` failed in {python}, with the error printed above")
    return None


def _run(job: str, options: dict[str, Any], paths: dict[str, AnyPath | None]) -> None:
    if not find_spec("detectron2"):
        raise InputError(f"{sys.executable} lacks detectron2. Unset IRG_SFOD_PYTHON, or name a Python that has it.")
    with warnings.catch_warnings():
        # detectron2 0.6 predates these deprecations, and its users can do nothing about them.
        warnings.filterwarnings("ignore", "pkg_resources is deprecated|torch.meshgrid|`torch.jit.script`")
        from irg_sfod import workflow

        getattr(workflow, job)(options=Options(**options), **{name: Path(path) for name, path in paths.items() if path})


def serve() -> None:
    """The other interpreter's side: a request on standard input, and any refusal in the file that it is given."""
    try:
        _run(*json.load(sys.stdin))
    except (InputError, OSError) as error:
        Path(sys.argv[1]).write_text(json.dumps(str(error)), "utf-8")
    except KeyboardInterrupt:  # the caller has it too
        sys.exit(130)
