"""Between a `SavedDetector`'s plain values and detectron2's own configs and networks."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
import yaml
from da_core import InputError
from da_core.console import notes
from da_core.errors import reading
from da_core.models.devices import pick_device
from da_core.storage.outputs import staged
from detectron2.config import CfgNode, downgrade_config, get_cfg, upgrade_config
from detectron2.data import MetadataCatalog

from irg_sfod.boxes import Detections
from irg_sfod.faster_rcnn.detector import Detector
from irg_sfod.io.checkpoints import load_exactly
from irg_sfod.io.models import CLASSES, CONFIG, WEIGHTS, SavedDetector, flattened


def saved(detector: Detector) -> SavedDetector:
    weights = {name: value.numpy(force=True) for name, value in detector.network.state_dict().items()}
    return SavedDetector(_plain(detector.config), detector.classes, weights)


def built(model: SavedDetector, device: str) -> Detector:
    with reading(model.origin, "a detector", "Correct its config.") if model.origin.exists() else nullcontext():
        detector = Detector.build(_over(get_cfg(), model.config), model.classes, pick_device(device))
    load_exactly(detector.network, {name: torch.tensor(value) for name, value in model.weights.items()}, model.origin)
    return detector


def detect(model: SavedDetector, files: Sequence[Path], device: str) -> list[Detections]:
    return list(built(model, device).detect(files))


def export(model: SavedDetector, out: Path) -> None:
    """The files that detectron2's own trainer leaves, and the class names."""
    config = _plain((detector := built(model, "cpu")).config)
    config["MODEL"]["WEIGHTS"] = str(out.resolve() / WEIGHTS)
    state = detector.network.state_dict()  # its metadata tells detectron2 that no layer needs converting
    state.update({name: value.contiguous() for name, value in state.items()})
    with staged(out) as folder:
        folder.mkdir()
        (folder / CONFIG).write_text(yaml.safe_dump(config), "utf-8")
        (folder / CLASSES).write_text("".join(f"{name}\n" for name in detector.classes), "utf-8")
        torch.save({"model": state}, folder / WEIGHTS)


def completed(values: dict[str, Any], file: Path) -> tuple[dict[str, Any], tuple[str, ...]]:
    """A user's config, whole and in the latest version; and the classes of its built-in data set, or else numbers."""
    given, latest = flattened(values), get_cfg()
    keys = [flattened(downgrade_config(latest, version)).keys() for version in range(latest.VERSION + 1)]
    with reading(file, "a detectron2 config", "Correct it."):
        # A config that states no version has the latest that knows the most of its keys.
        version = values.get("VERSION", max(reversed(range(len(keys))), key=lambda v: len(given.keys() & keys[v])))
        unknown = sorted(given.keys() - keys[version])
        if misplaced := [key for key in unknown if any(key in known for known in keys)]:
            raise InputError(f"{file}: has version {version}, but {misplaced[0]} is a key of another. Rename it.")
        config = upgrade_config(_over(downgrade_config(latest, version), values))
        count = config.MODEL.ROI_HEADS.NUM_CLASSES
        lists = [MetadataCatalog.get(name).get("thing_classes", []) for name in config.DATASETS.TRAIN]
    if unknown:
        notes.warning("%s: this detectron2 does not know %s, which will have no effect", file, ", ".join(unknown))
    return _plain(config), tuple(next((names for names in lists if len(names) == count), map(str, range(count))))


def _over(defaults: CfgNode, values: dict[str, Any]) -> CfgNode:
    defaults.set_new_allowed(True)  # forks, and commits since the release, add keys
    defaults.merge_from_other_cfg(CfgNode(values))
    return defaults


def _plain(config: CfgNode) -> dict[str, Any]:
    """A config as JSON values, without the device that it happens to run on."""
    values = yaml.safe_load(config.dump())
    del values["MODEL"]["DEVICE"]
    return values
