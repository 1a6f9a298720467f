"""A detector as plain values, from one of our model folders or from a detectron2 config with its checkpoint."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml
from da_core import AnyPath, InputError, Predictor
from da_core.data import Array
from da_core.data.arrays import ORIGIN, is_path
from da_core.data.tables import read_text
from da_core.errors import existing, reading
from da_core.settings import merged
from da_core.storage.model_folder import State, StoredModel, prefixed, under

from irg_sfod.boxes import BoxPredictions, Images
from irg_sfod.default.shift import Site
from irg_sfod.io.records import lines_of, plain_name
from irg_sfod.worker import call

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
class SavedDetector(Predictor):
    """A whole detectron2 config, class names, and the weights that `origin` held. They were last fitted at `site`."""

    config: dict[str, Any]
    classes: tuple[str, ...]
    weights: Mapping[str, Array]
    origin: Path = ORIGIN
    site: Site | None = None

    def predict(self, data: Images, device: str = "auto") -> BoxPredictions:
        return BoxPredictions(data.ids, call("faster_rcnn.conversion:detect", self, data.items, device), self.classes)

    def state(self) -> State:
        site = prefixed("site", vars(self.site)) if self.site else {}
        return {"classes": self.classes, "config": self.config}, prefixed("detector", self.weights) | site

    @classmethod
    def restore(cls, stored: StoredModel) -> Self:
        details, weights = stored.details, under("detector", stored.weights)
        site = Site(**arrays) if (arrays := under("site", stored.weights)) else None
        return cls(details["config"], tuple(details["classes"]), weights, stored.folder, site)


def files_of(model: Any, *parts: Any) -> list[Path]:
    """The files of a detector that an output could land on."""
    names = [model, Path(model, CLASSES), Path(model).parent / CLASSES, *parts] if is_path(model) else []
    return [Path(name) for name in names if name and Path(name).exists()]


def read_own_detector(model: Path, weights: AnyPath | None, classes: AnyPath | None) -> SavedDetector | None:
    """From a detectron2 config, or a folder with detectron2's `config.yaml`. None if `model` is neither."""
    if (existing(model) / CONFIG).is_file() and not (model / "model.json").exists():
        model = model / CONFIG
    match model.suffix.lower() if model.is_file() else "":
        case ".pth" | ".pkl":
            raise InputError(f"{model} is a checkpoint. Give its config as the model, and this file as --weights.")
        case ".py":
            raise InputError(f"{model}: a config written in Python would have to be run. Give one in YAML.")
        case ".yaml" | ".yml":
            return _imported(model, Path(weights or model.with_name(WEIGHTS)), classes)
    if weights or classes:
        raise InputError(f"{model} is not a detectron2 config. Leave out --weights and --classes, or give one.")
    return None


def flattened(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """A config's values under their dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        flat |= flattened(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def _imported(file: Path, weights: Path, classes: AnyPath | None) -> SavedDetector:
    from irg_sfod.io.checkpoints import read_checkpoint

    given = flattened(config := _with_bases(file))
    for key, choices in SUPPORTED.items():
        if given.get(key, choices[0]) not in choices:
            usable = " or ".join(map(str, choices))
            raise InputError(f"{file}: {key} is {given[key]}. Give a Faster R-CNN, in which it is {usable}.")
    names, count = None, given.get("MODEL.ROI_HEADS.NUM_CLASSES", 80)
    if (listing := Path(classes or file.with_name(CLASSES))).is_file() or classes:
        names = tuple(map(plain_name, lines_of(listing)))
        if not len(names) == len(set(names)) == count:
            raise InputError(f"{file} has {count} classes. Give --classes a file with {count} different names.")
    # MODEL.WEIGHTS is no guide: in a trained model's config it names the weights that training started from.
    if not weights.is_file():
        raise InputError(f"{weights}: no such file. Give the trained checkpoint as --weights.")
    arrays = read_checkpoint(weights)
    config, built_in_names = call("faster_rcnn.conversion:completed", config, file)
    return SavedDetector(config, names or built_in_names, arrays, weights)


def _with_bases(file: Path) -> dict[str, Any]:
    """detectron2's own loader would run code from the file, and fetch a `_BASE_` that is a URL."""
    with reading(file, "a detectron2 config", "Give plain YAML for a Faster R-CNN, with its _BASE_ files in place."):
        values, inherited = yaml.safe_load(read_text(file)), dict[str, Any]()
        bases = values.pop("_BASE_", [])
        for base in bases if isinstance(bases, list) else [bases]:
            inherited = merged(inherited, _with_bases(file.parent / Path(base).expanduser()))
        return merged(inherited, values)
