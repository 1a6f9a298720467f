"""A stream as a model folder, and back."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from da_core import InputError
from da_core.data.folders import relocated
from da_core.storage.model_folder import StoredModel, read_details, unpacking

from gues.black_box import BlackBox
from gues.calling import PLAIN, Calling
from gues.graders import Grader, open_grader
from gues.probe import is_unchanged
from gues.recipes import Recipe
from gues.source import METHOD
from gues.stream import Stream


def job_of(grader: BlackBox, recipe: Recipe, seed: int, target: Path) -> dict[str, Any]:
    """What a command must repeat to continue a stream. Taken before the grader's first answer; holds no credential."""
    options = asdict(grader.calling) | {"classes": list(grader.classes)}
    del options["timeout"]
    settings = recipe.model_dump(mode="json", exclude={"encoder", "c", "finetuning"})
    return {
        "grader": grader.record,
        "options": options,
        "settings": settings,
        "seed": seed,
        "target": str(target.resolve()),
    }


def stored(stream: Stream, job: Mapping[str, Any], learned: bool = True) -> StoredModel:
    grader = stream.grader
    details = {"classes": grader.classes, "answers": grader.calling.answers, "fit": grader.fit, "probe": stream.probe}
    details |= {"holds_samples": bool(stream.recipe.regrading), **job}  # the grader's answers about single images
    return StoredModel(METHOD, details, {**grader.weights, **(stream.state() if learned else {})})


def stream_details(folder: Path) -> Mapping[str, Any] | None:
    """None for a folder from `gues train`."""
    details = read_details(folder, METHOD)
    return details if "target" in details else None


def restored(folder: Path, named: Grader | None, timeout: float, device: str) -> Stream:
    """The adapted stream in `folder`. A function or server must be `named` again: a folder could be anyone's."""
    model = StoredModel.load(folder, METHOD)
    with unpacking(folder):
        details, record = model.details, model.details["grader"]
        if named is None and record["kind"] in ("function", "server"):
            raise InputError(f"{folder} was adapted with {record['name']}. If you trust it, give it as --grader.")
        if named is None and record["kind"] == "onnx":
            named = relocated(Path(record["name"]), folder)
            if not (named.suffix.lower() == ".onnx" and named.is_file()):
                raise InputError(f"{folder} was adapted with {named}, which is gone. Give its place as --grader.")
        calling, recipe = Calling(**details["options"], timeout=timeout), Recipe.model_validate(details["settings"])
    grader = open_grader(folder if named is None else named, PLAIN if record["kind"] == "trained" else calling, device)
    if _identity(grader.record) != _identity(record):
        raise InputError(f"{grader.name} is not the grader that {folder} was adapted with. Give that one.")
    with unpacking(folder):
        grader.calling = replace(grader.calling, classes=tuple(details["classes"]), answers=details["answers"])
        grader.fit = details.get("fit", "centre")  # format 1 has none
        stream = Stream(grader, recipe, details["seed"], device)
        stream.probe = details.get("probe")
        if "history.images" in model.weights:  # a stream can stop before its first save
            stream.restore(model.weights)
    require_same_grader(stream, folder)
    return stream


def require_same_grader(stream: Stream, folder: Path) -> None:
    if stream.probe and not is_unchanged(stream.grader, stream.probe):
        raise InputError(
            f"{stream.grader.name} answers otherwise than the grader that {folder} was adapted with. "
            "Bring that one back, or adapt anew with another --out."
        )


def _identity(record: Mapping[str, Any]) -> object:
    """A file or a server may move, and a function may be imported in another way."""
    return record.get("digest") or (record["kind"] == "function" and record["name"].rpartition(":")[2])
