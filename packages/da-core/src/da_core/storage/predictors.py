"""A predictor as a model folder and back, with what the workflow keeps beside it: its history and its source model."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from da_core.data.arrays import is_path
from da_core.errors import InputError
from da_core.evaluation.drift import Domain
from da_core.method import Method
from da_core.models.predictor import History, Predictor
from da_core.report import Report, read_report
from da_core.storage.model_folder import LESSON, SOURCE_FOLDER, StoredModel, prefixed, under, unpacking

HISTORY = "history.safetensors"


def opened(method: Method[Any], model: Any) -> Any:
    """The predictor that the user means, be it in memory, a model folder, or whatever else the method loads."""
    return model if isinstance(model, Predictor) else _with_extras(method.load(model), model)


def source_model_of(method: Method[Any], model: Predictor, given: Any) -> Predictor:
    """What `model`, which the user has `given`, was adapted from: itself, if it was not adapted."""
    if model.history.source or not is_path(given) or not (folder := Path(given)).is_dir():
        return model.history.source or model
    if (source := method.load_source_model(folder)) is not None:
        return _with_extras(source, folder / SOURCE_FOLDER)
    if (folder / "report.json").exists() and read_report(folder).verdict == "adapted":
        raise InputError(f"{folder} does not hold its source model. Give that, or its predictions, as --against.")
    return model


def with_source(method: Method[Any], model: Predictor, given: Any) -> Predictor:
    """`model`, remembering its source model too if the folder that it came from holds one."""
    if is_path(given) and Path(given, SOURCE_FOLDER).is_dir():
        model.remember(replace(model.history, source=source_model_of(method, model, given)))
    return model


@contextmanager
def saving(name: str, model: Predictor, out: Path, report: Report | None = None, **usual: Any) -> Iterator[Path]:
    """Yield the folder before it moves to `out`. `usual` are details that the model's own replace."""
    details, weights = model.state()
    with StoredModel(name, usual | details, weights).saving(out, report) as folder:
        write_history(model, folder)
        if (source := model.history.source) is not None:
            details, weights = source.state()
            with StoredModel(name, usual | details, weights).saving(folder / SOURCE_FOLDER, carrying=False) as inner:
                write_history(source, inner)
        yield folder


def write_history(model: Predictor, folder: Path) -> None:
    history = {"learned": np.frombuffer(bytes.fromhex("".join(sorted(model.history.learned))), np.uint8)}
    for index, domain in enumerate(model.history.domains):
        history |= prefixed(str(index), vars(domain))
    save_file({name: np.ascontiguousarray(values) for name, values in history.items()}, folder / HISTORY)


def history_in(folder: Any) -> History:
    """Empty for a folder of format 1, and for whatever is no model folder."""
    if not (is_path(folder) and (file := Path(folder, HISTORY)).is_file()):
        return History()
    with unpacking(folder):
        arrays = load_file(file)
        learned = frozenset(row.tobytes().hex() for row in arrays.pop("learned").reshape(-1, 32))
        indices = sorted({name.partition(".")[0] for name in arrays})
        return History(tuple(Domain(**under(index, arrays)) for index in indices), learned)


def _with_extras(model: Predictor, folder: Any) -> Predictor:
    if not (is_path(folder) and Path(folder, "model.json").is_file()):
        return model
    with unpacking(folder), safe_open(Path(folder, "weights.safetensors"), "np") as file:
        names = [name for name in file.keys() if name.startswith(f"{LESSON}.")]  # noqa: SIM118
        if lesson := under(LESSON, {name: file.get_tensor(name) for name in names}):
            from da_core.labelling.lesson import Lesson
            from da_core.labelling.taught import Taught

            model = Taught(model, Lesson(**lesson))
        model.remember(history_in(folder))
    return model
