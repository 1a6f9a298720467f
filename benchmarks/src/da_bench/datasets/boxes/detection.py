"""The detection data sets of the IRG paper, each in a folder of its name below `ROOT`.

`foggy-cityscapes` lies in `cityscapes`. The option `classes` keeps only those. A target adapts on its training split,
and is scored on its test split, which for Cityscapes is `val`. Clipart adapts on the images of both splits.
"""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from da_core import InputError
from irg_sfod.io.records import Record, gathered

from da_bench.datasets import Request, TaskFiles
from da_bench.datasets.boxes import scenes
from da_bench.datasets.downloads import require

Reader = Callable[[Path], Iterable[Record]]
TRAINING: dict[str, Reader] = {
    "cityscapes": partial(scenes.cityscapes, split="train"),
    "foggy-cityscapes": partial(scenes.cityscapes, split="train", fog=True),
    "clipart": partial(scenes.artwork, split="train"),
    "watercolor": partial(scenes.artwork, split="train"),
    "sim10k": scenes.sim10k,
    "kitti": scenes.kitti,
    "voc": scenes.pascal_voc,
}
TESTING: dict[str, Reader] = {
    "cityscapes": partial(scenes.cityscapes, split="val"),
    "foggy-cityscapes": partial(scenes.cityscapes, split="val", fog=True),
    "clipart": partial(scenes.artwork, split="test"),
    "watercolor": partial(scenes.artwork, split="test"),
}


def build(request: Request) -> TaskFiles:
    for role, name, known in (("source", request.source, TRAINING), ("target", request.target, TESTING)):
        if name not in known:
            raise InputError(f"{name!r} cannot be the {role} of a detection task. Choose from: {', '.join(known)}.")
    home, away = (request.root / name.removeprefix("foggy-") for name in (request.source, request.target))
    require(home, away)
    classes = request.options.get("classes")
    source = _as_coco(home, TRAINING[request.source], classes, request.scratch / "source")
    target = _as_coco(away, TRAINING[request.target], classes, request.scratch / "target")
    test = _as_coco(away, TESTING[request.target], classes, request.scratch / "test")
    unlabelled = _as_coco(away, _whole_clipart, classes, request.scratch / "all") if away.name == "clipart" else target
    return TaskFiles(source, unlabelled / "images", test, [(target, test)])


def _whole_clipart(folder: Path) -> list[Record]:
    """The authors' code adapts on a list `trainval`, the usual name for all 1,000 images. The ceiling must not."""
    return [*TRAINING["clipart"](folder), *TESTING["clipart"](folder)]


def _as_coco(folder: Path, read: Reader, classes: Sequence[str] | None, out: Path) -> Path:
    """A folder with links to the images, and their boxes in `boxes.json`."""
    records = (
        replace(record, boxes=[box for box in record.boxes if not classes or box.name in classes])
        for record in read(folder)
    )
    data = gathered(folder, folder, records)
    if not data.classes:
        raise InputError(f"{folder}: holds no box of {', '.join(classes or ['any class'])}. Check options.classes.")
    (out / "images").mkdir(parents=True)
    images, boxes = [], []
    for number, (file, objects) in enumerate(zip(data.inputs.items, data.labels, strict=True)):
        (out / (name := f"images/{number:07}{file.suffix}")).symlink_to(file.resolve())
        images.append({"id": number, "file_name": name})
        columns = (column.tolist() for column in (objects.corners, objects.labels, objects.difficult, objects.crowd))
        boxes += [
            {"image_id": number, "category_id": label, "bbox": [x, y, right - x, bottom - y]}
            | {"ignore": difficult, "iscrowd": crowd}
            for (x, y, right, bottom), label, difficult, crowd in zip(*columns, strict=True)
        ]
    categories = [{"id": label, "name": name} for label, name in enumerate(data.classes)]
    (out / "boxes.json").write_text(json.dumps({"images": images, "annotations": boxes, "categories": categories}))
    return out
