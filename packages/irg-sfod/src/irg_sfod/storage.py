"""Detectors on disk: our model folders, and plain detectron2's config with a checkpoint, in both directions."""

from operator import attrgetter
from pathlib import Path
from typing import IO, Any

import torch
import yaml
from da_core import InputError
from da_core.errors import reading
from da_core.report import Report
from da_core.storage.model_folder import StoredModel, prefixed, under
from da_core.storage.outputs import staged
from detectron2.config import CfgNode, get_cfg
from detectron2.data import MetadataCatalog

from irg_sfod.checkpoints import load_exactly, read_checkpoint
from irg_sfod.detector import Detector
from irg_sfod.readers.records import lines_of
from irg_sfod.recipes import Recipe

METHOD = "irg-sfod"
CONFIG, WEIGHTS, CLASSES = "config.yaml", "model_final.pth", "classes.txt"
SUPPORTED = {
    "MODEL.META_ARCHITECTURE": ["GeneralizedRCNN"],
    "MODEL.PROPOSAL_GENERATOR.NAME": ["RPN"],
    "MODEL.ROI_HEADS.NAME": ["Res5ROIHeads", "StandardROIHeads"],
    "INPUT.FORMAT": ["BGR", "RGB"],
}


def save(detector: Detector, out: Path, recipe: Recipe, report: Report | None = None) -> None:
    details = {"classes": detector.classes, "settings": recipe.model_dump(), "config": _plain(detector.config)}
    StoredModel(METHOD, details, prefixed("detector", detector.network.state_dict())).save(out, report)


def load(model: Path, device: torch.device, weights: Path | None = None, classes: Path | None = None) -> Detector:
    """From a model folder, a detectron2 config, or a folder with detectron2's `config.yaml`."""
    if model.is_dir() and (model / CONFIG).is_file() and not (model / "model.json").exists():
        model = model / CONFIG
    if model.suffix.lower() in (".pth", ".pkl"):
        raise InputError(f"{model} is a checkpoint. Give its config as the model, and this file as --weights.")
    if model.suffix.lower() in (".yaml", ".yml", ".py"):
        return _imported(model, device, weights, classes)
    if weights or classes:
        raise InputError(f"{model} is not a detectron2 config. Leave out --weights and --classes, or give one.")
    stored = StoredModel.load(model, METHOD)
    with reading(model / "model.json", "a model description"):
        detector = Detector.build(_config(stored.details["config"], model), stored.details["classes"], device)
    state = {name: torch.from_numpy(value) for name, value in under("detector", stored.weights).items()}
    load_exactly(detector.network, state, model)
    return detector


def export(detector: Detector, out: Path) -> None:
    """The files that detectron2's own trainer leaves, and the class names."""
    config = _plain(detector.config)
    config["MODEL"]["WEIGHTS"] = str(out.resolve() / WEIGHTS)
    state = detector.network.state_dict()  # its metadata tells detectron2 that no layer needs converting
    state.update({name: value.contiguous() for name, value in state.items()})
    with staged(out) as folder:
        folder.mkdir()
        (folder / CONFIG).write_text(yaml.safe_dump(config), "utf-8")
        (folder / CLASSES).write_text("".join(f"{name}\n" for name in detector.classes), "utf-8")
        torch.save({"model": state}, folder / WEIGHTS)


class _LocalConfig(CfgNode):
    """detectron2 would fetch a `_BASE_` that is a URL."""

    @classmethod
    def _open_cfg(cls, filename: str) -> IO[bytes]:
        return Path(filename).open("rb")


def _imported(file: Path, device: torch.device, weights: Path | None, classes: Path | None) -> Detector:
    if file.suffix.lower() == ".py":
        raise InputError(f"{file}: a config written in Python would have to be run. Give one in YAML.")
    with reading(file, "a detectron2 config", "Give plain YAML for a Faster R-CNN, with its _BASE_ files in place."):
        config = _config(_LocalConfig.load_yaml_with_base(str(file), allow_unsafe=False), file)
        names, count = _class_names(config, file, classes), config.MODEL.ROI_HEADS.NUM_CLASSES
        if len(names) != count or len(set(names)) != count:
            raise InputError(f"{file} has {count} classes. Give --classes a file with {count} different names.")
        detector = Detector.build(config, names, device)
    # MODEL.WEIGHTS is no guide: in a trained model's config it names the weights that training started from.
    if not (weights := weights or file.with_name(WEIGHTS)).is_file():
        raise InputError(f"{weights}: no such file. Give the trained checkpoint as --weights.")
    load_exactly(detector.network, read_checkpoint(weights), weights)
    return detector


def _config(values: dict[str, Any], origin: Path) -> CfgNode:
    config = get_cfg()
    config.set_new_allowed(True)  # forks, and commits since the release, add keys
    config.merge_from_other_cfg(CfgNode(values))
    for key, choices in SUPPORTED.items():
        if (value := attrgetter(key)(config)) not in choices:
            raise InputError(f"{origin}: {key} is {value}. Give a Faster R-CNN, in which it is {' or '.join(choices)}.")
    if config.MODEL.ROI_BOX_HEAD.get("USE_SIGMOID_CE"):
        raise InputError(f"{origin}: scores classes by sigmoids. Give a detector that uses a softmax.")
    return config


def _class_names(config: CfgNode, file: Path, classes: Path | None) -> list[str]:
    """From the user's list, from detectron2 for its built-in data sets, or else the numbers from 0."""
    if classes or file.with_name(CLASSES).is_file():
        return lines_of(classes or file.with_name(CLASSES))
    count = config.MODEL.ROI_HEADS.NUM_CLASSES
    known = (MetadataCatalog.get(name).get("thing_classes", []) for name in config.DATASETS.TRAIN)
    return next((names for names in known if len(names) == count), [str(label) for label in range(count)])


def _plain(config: CfgNode) -> dict[str, Any]:
    """A config as JSON values, without the device that it happens to run on."""
    values = yaml.safe_load(config.dump())
    del values["MODEL"]["DEVICE"]
    return values
