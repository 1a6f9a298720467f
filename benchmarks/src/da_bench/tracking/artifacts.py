"""The files of a run: its log, its report and figures, and its model."""

import base64
import html
import json
import platform
import re
import shutil
from pathlib import Path

import yaml
from da_core.storage.model_folder import SOURCE_FOLDER

from da_bench.records import Result
from da_bench.tracking.reading import DRAWS

# All that a model and its source model need to predict. Their other files may show images, or list them.
ESSENTIAL = ("model.json", "weights.safetensors", SOURCE_FOLDER)
REPORTS = ("report.html", "report.json")


def gather(folder: Path, result: Result, with_pictures: bool) -> None:
    """All files of a run but its model."""
    ending = "" if result.record.failure else "{verdict}: {reason}\n".format_map({"reason": "", **result.record.tags})
    (folder / "log.txt").write_text(result.log + ending, "utf-8")
    if result.record.draws:
        (folder / DRAWS).write_text(json.dumps(result.record.draws), "utf-8")
    if not (model := result.model):
        return
    shutil.copy(model / "report.json", folder)
    if with_pictures and (page := model / "report.html").exists():
        shutil.copy(page, folder)
        _figures(page.read_text("utf-8"), folder / "figures")


def package(model: Path, method: str, out: Path, with_side_files: bool) -> None:
    """Write a model folder as a model that `mlflow.pyfunc.load_model` loads."""

    def left_out(_: str, names: list[str]) -> list[str]:
        return [name for name in names if name in REPORTS or not (with_side_files or name in ESSENTIAL)]

    shutil.copytree(model, out / "data", ignore=left_out, dirs_exist_ok=True)
    # No list of requirements: MLflow would fetch them by name, and PyPI has strangers' packages of those names.
    flavour = {"loader_module": "da_bench.pyfunc", "data": "data", "python_version": platform.python_version()}
    description = {"flavors": {"python_function": flavour}, "metadata": {"method": method}}
    (out / "MLmodel").write_text(yaml.safe_dump(description), "utf-8")


def may_hold_samples(model: Path) -> bool:
    """Whether samples might be read back from a model or one inside it. Format 1 does not say, so there they might."""
    found = [json.loads(file.read_bytes()) for file in model.rglob("model.json")]
    return not found or any(details.get("holds_samples", details.get("format_version", 1) < 2) for details in found)


def _figures(page: str, folder: Path) -> None:
    """The report's pictures as files, named after their headings, for the UI to show and to compare."""
    title, count = "", 0
    for heading, picture in re.findall(r"<h2[^>]*>(.*?)</h2>|src=\"data:image/png;base64,([^\"]+)", page):
        title = re.sub(r"\W+", "-", html.unescape(heading).lower()).strip("-")[:50] or title
        if picture:
            folder.mkdir(exist_ok=True)
            count += 1
            (folder / f"{count}-{title}.png").write_bytes(base64.b64decode(picture))
