"""A method that costs nothing, notes each call in a diary, and misbehaves as its recipe says."""

import os
import signal
import time
from pathlib import Path

import numpy as np
from da_core import InputError, Report, Scores
from da_core.storage.model_folder import StoredModel

SOURCE_FREE = False


def note(text):
    with Path(os.environ["TOY_DIARY"]).open("a") as diary:
        diary.write(f"{text}\n")


def train(source, out, *, options):
    note(f"train {Path(source).stem} {options.seed}")
    cut = np.load(source)["x"].mean(keepdims=True) + options.settings.get("bias", 0)
    StoredModel("toy", {}, {"cut": cut}).save(out)


def adapt(source, target, out, *, options):
    note(f"adapt {Path(target).stem} {options.recipe} {options.seed}")
    match options.recipe:
        case "raises":
            raise RuntimeError("a fault of the method")
        case "crashes":
            os.kill(os.getpid(), signal.SIGKILL)
        case "hangs":
            time.sleep(600)
        case "swells":
            _ = np.ones(40_000_000), time.sleep(600)
        case "busy":
            gpu = Path(f"gpu-{os.environ['CUDA_VISIBLE_DEVICES']}")
            gpu.mkdir()  # fails if another step has this GPU
            time.sleep(0.5)
            gpu.rmdir()
        case "waits":
            if (checkpoints := Path(os.environ["DA_CHECKPOINTS"])).exists():
                note("resume")
            checkpoints.mkdir(exist_ok=True)
            Path(options.settings["gate"]).with_suffix(".pid").write_text(str(os.getpid()))
            while not Path(options.settings["gate"]).exists():
                time.sleep(0.05)
    cut = np.load(target)["x"].mean(keepdims=True) + 0.3 * options.seed + 50 * (options.recipe == "harms")
    report = Report("adapted", "The cut moved.", {"cut": cut.item()})
    StoredModel("toy", {"holds_samples": options.recipe == "remembers"}, {"cut": cut}).save(out, report)
    (out / "patients.csv").write_text("a name")
    return report


def evaluate(model, data, *, options):
    if "y" not in (given := np.load(data)):
        raise InputError(f"{data}: has no labels.")
    right = (given["x"][:, 0] > StoredModel.load(model, "toy").weights["cut"].item()) == given["y"].astype(int)
    return Scores({"accuracy": 100 * right.mean()}, np.arange(len(right)), lambda rows: 100 * right[rows].mean())
