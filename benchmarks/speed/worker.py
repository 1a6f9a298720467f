"""Each case runs in a fresh process, so that none inherits another's memory, threads or caches."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import asdict
from importlib import import_module
from importlib.resources import files
from pathlib import Path

from speed.cases import Case, Timing, measure


def run_case(case: Case, small: bool) -> Timing:
    with tempfile.TemporaryDirectory(prefix="da-bench-speed-") as folder, ExitStack() as stack:
        places = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
        python, variables = Path(sys.executable), os.environ | {"PYTHONPATH": os.pathsep.join(places)}
        if case.needs_detectron2:
            from irg_sfod import environment
            from irg_sfod.worker import KEEP_MEMORY

            python, variables = environment.interpreter(), stack.enter_context(environment.lent_packages())
            variables |= KEEP_MEMORY  # as in every irg-sfod job, and here for the peer too
            for package in ("speed", "psutil"):  # psutil's one build serves every Python
                Path(variables["PYTHONPATH"], package).symlink_to(str(files(package)))
        # Cases fill caches and stores of their own, never the user's.
        variables = {name: value for name, value in variables.items() if name != "MLFLOW_TRACKING_URI"}
        variables["DA_CACHE"] = str(Path(folder, "cache"))
        command = [str(python), "-P", "-m", __name__, case.prepare.__module__, case.name, folder, str(small)]
        run = subprocess.run(command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        if run.returncode:
            raise ChildProcessError(run.stdout.strip() or f"ended with status {run.returncode}")
        return Timing(**json.loads(Path(folder, "timing.json").read_text("utf-8")))


def _serve(module: str, name: str, folder: str, small: str) -> None:
    case = next(case for case in import_module(module).CASES if case.name == name)
    (inputs := Path(folder, "inputs")).mkdir()
    timing = measure(case.prepare(inputs, small == "True"))
    Path(folder, "timing.json").write_text(json.dumps(asdict(timing)), "utf-8")


if __name__ == "__main__":
    _serve(*sys.argv[1:])
