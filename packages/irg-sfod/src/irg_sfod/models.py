"""Reading a detector without detectron2: one of our model folders, or a detectron2 config with its checkpoint."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from da_core import InputError
from da_core.data import Array
from da_core.data.tables import read_text
from da_core.errors import existing, reading
from da_core.settings import merged
from da_core.storage.model_folder import StoredModel, under, unpacking

from irg_sfod.readers.records import lines_of, plain_name
from irg_sfod.worker import call

METHOD = "irg-sfod"
CONFIG, WEIGHTS, CLASSES = "config.yaml", "model_final.pth", "classes.txt"
# The first choice is detectron2's default.
SUPPORTED: dict[str, list[object]] = {
    "MODEL.META_ARCHITECTURE": ["GeneralizedRCNN"],
    "MODEL.PROPOSAL_GENERATOR.NAME": ["RPN"],
    "MODEL.ROI_HEADS.NAME": ["Res5ROIHeads", "StandardROIHeads"],
    "MODEL.ROI_BOX_HEAD.USE_SIGMOID_CE": [False],
    "INPUT.FORMAT": ["BGR", "RGB"],
}


@dataclass(frozen=True)
class SavedDetector:
    """A detector as plain values: a whole detectron2 config, class names, and the weights that `origin` held."""

    config: dict[str, Any]
    classes: tuple[str, ...]
    weights: Mapping[str, Array]
    origin: Path


def read_model(model: Path, weights: Path | None = None, classes: Path | None = None) -> SavedDetector:
    """From a model folder, a detectron2 config, or a folder with detectron2's `config.yaml`."""
    if (existing(model) / CONFIG).is_file() and not (model / "model.json").exists():
        model = model / CONFIG
    match model.suffix.lower() if model.is_file() else "":
        case ".pth" | ".pkl":
            raise InputError(f"{model} is a checkpoint. Give its config as the model, and this file as --weights.")
        case ".py":
            raise InputError(f"{model}: a config written in Python would have to be run. Give one in YAML.")
        case ".yaml" | ".yml":
            return _own_detector(model, weights, classes)
    if weights or classes:
        raise InputError(f"{model} is not a detectron2 config. Leave out --weights and --classes, or give one.")
    stored = StoredModel.load(model, METHOD)
    with unpacking(model):
        config, names = stored.details["config"], tuple(stored.details["classes"])
    return SavedDetector(config, names, under("detector", stored.weights), model)


def flattened(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """A config's values under their dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        flat |= flattened(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def _own_detector(file: Path, weights: Path | None, classes: Path | None) -> SavedDetector:
    from irg_sfod.checkpoints import read_checkpoint

    given = flattened(config := _with_bases(file))
    for key, choices in SUPPORTED.items():
        if given.get(key, choices[0]) not in choices:
            usable = " or ".join(map(str, choices))
            raise InputError(f"{file}: {key} is {given[key]}. Give a Faster R-CNN, in which it is {usable}.")
    names, count = None, given.get("MODEL.ROI_HEADS.NUM_CLASSES", 80)
    if classes or file.with_name(CLASSES).is_file():
        names = tuple(map(plain_name, lines_of(classes or file.with_name(CLASSES))))
        if not len(names) == len(set(names)) == count:
            raise InputError(f"{file} has {count} classes. Give --classes a file with {count} different names.")
    # MODEL.WEIGHTS is no guide: in a trained model's config it names the weights that training started from.
    if not (weights := weights or file.with_name(WEIGHTS)).is_file():
        raise InputError(f"{weights}: no such file. Give the trained checkpoint as --weights.")
    arrays = read_checkpoint(weights)
    config, built_in_names = call("completed", config, file)
    return SavedDetector(config, names or built_in_names, arrays, weights)


def _with_bases(file: Path) -> dict[str, Any]:
    """detectron2's own loader would run code from the file, and fetch a `_BASE_` that is a URL."""
    with reading(file, "a detectron2 config", "Give plain YAML for a Faster R-CNN, with its _BASE_ files in place."):
        values, inherited = yaml.safe_load(read_text(file)), dict[str, Any]()
        bases = values.pop("_BASE_", [])
        for base in bases if isinstance(bases, list) else [bases]:
            inherited = merged(inherited, _with_bases(file.parent / Path(base).expanduser()))
        return merged(inherited, values)
