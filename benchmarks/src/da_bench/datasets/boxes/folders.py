"""One PASCAL VOC or YOLO folder a domain, `ROOT/DOMAIN`, with a training and a test split.

`DOMAIN+haze` is a copy of it behind synthetic haze.
"""

import shutil
from pathlib import Path

import numpy as np
from da_core import InputError
from da_core.data.images import open_image
from da_core.data.splits import TESTING, TRAINING
from irg_sfod.io.images import labelled_images, plain_images
from irg_sfod.synthetic import hazy

from da_bench.datasets import Request, TaskFiles


def build(request: Request) -> TaskFiles:
    source, target = (domain(request, name) for name in (request.source, request.target))
    training, testing = (labelled_images(target, splits).inputs.items for splits in (TRAINING, TESTING))
    if set(training) & set(testing):
        raise InputError(f"{target}: its training and test images overlap. Give it the splits `train` and `test`.")
    (images := request.scratch / "unlabelled").mkdir()
    for number, file in enumerate(training):
        (images / f"{number:07}{file.suffix}").symlink_to(file)
    return TaskFiles(source, images, target, [(target, target)])


def domain(request: Request, name: str) -> Path:
    clear = request.root / name.removesuffix("+haze")
    if not name.endswith("+haze"):
        return clear
    if not (copy := request.scratch / name).exists():
        random = np.random.default_rng(0)
        for file in plain_images(shutil.copytree(clear, copy, copy_function=shutil.copyfile)).items:
            hazy(open_image(file), random, light=(0.2, 0.55), blur=1.5).save(file, quality=90)
    return copy
