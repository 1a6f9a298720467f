"""A method that costs nothing, notes each call in a diary, and misbehaves as its recipe says."""

import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from da_core import Candidate, Check, Method, Predictions, Predictor, Workflow
from da_core.settings import Settings

RECIPES = ("default", "other", "large", "harms", "remembers", "raises", "crashes", "hangs", "swells", "busy", "waits")


class Recipe(Settings):
    rate: int = 1
    bias: float = 0
    gate: str = ""


@dataclass(frozen=True)
class Cut(Predictor):
    cut: np.ndarray
    holds_samples: bool = False

    def predict(self, data, device="auto"):
        above = data.items[:, 0] > self.cut.item()
        return Predictions.most_probable(data.ids, ["0", "1"], np.eye(2)[above.astype(int)])


class Toy(Method):
    predictor = Cut
    recipes = dict.fromkeys(RECIPES, Recipe())

    def train(self, source):
        if self.options.recipe == "default":  # the baseline. Each other recipe trains for itself as it adapts.
            note(f"train {source.inputs.origin.stem} {self.options.seed}")
        return Cut(source.inputs.items.mean(keepdims=True) + self.recipe.bias)

    def candidates(self, model, source, target):
        options = self.options
        note(f"adapt {target.origin.stem} {options.recipe} {options.seed}")
        misbehave(options.recipe, Path(self.recipe.gate))
        cut = target.items.mean(keepdims=True) + 0.3 * options.seed + 50 * (options.recipe == "harms")
        self.findings.evidence["cut"] = cut.item()
        self.findings.tables["patients.csv"] = ["name"], [["a name"]]
        checks = [Check("rows", "How many rows the target has.", len(target), at_least=1)]
        yield Candidate("moving", Cut(cut, options.recipe == "remembers"), "The cut moved.", checks)


def note(text):
    with Path(os.environ["TOY_DIARY"]).open("a") as diary:
        diary.write(f"{text}\n")


def misbehave(recipe, gate):
    match recipe:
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
            gate.with_suffix(".pid").write_text(str(os.getpid()))
            while not gate.exists():
                time.sleep(0.05)


workflow = Workflow("toy", Toy)
