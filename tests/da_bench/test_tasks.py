"""A task counts by the contents of every file that its inputs refer to."""

import os

import numpy as np
import pytest
from da_bench.run.identity import stamp
from da_bench.run.tasks import prepare
from PIL import Image

SPLIT = "ImageSets/Main/train.txt"
BOX = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>{}</xmax><ymax>9</ymax></bndbox>"
VOC = f"<annotation><object><name>cat</name>{BOX}</object></annotation>"
COCO = '{"images": [{"id": 1, "file_name": "a.png"}], "annotations": [], "categories": [{"id": 1, "name": "cat"}]}'
YOLO = {"data.yaml": "train: images\nval: images\nnames: [cat]", "images/a.png": 0, "labels/a.txt": "0 .5 .5 .{} .5"}


def write(file, content, version):
    file.parent.mkdir(parents=True, exist_ok=True)
    if file.suffix == ".npy":
        np.save(file, np.full((3, 4), float(version)))
    elif content == 0:
        Image.new("L", (16, 16), 20 * version).save(file)
    else:
        file.write_text(content.replace("{}", str(version)))
    os.utime(file, (1e9, 1e9))


@pytest.mark.parametrize(
    ("given", "files"),
    [
        ("list.csv", {"list.csv": "file,label\na.png,cat", "a.png": 0}),
        ("slides.csv", {"slides.csv": "slide_id,label\na.svs,tumour", "features/a.npy": 0}),
        ("site", {"site/labels.csv": "file,label\n../a.png,cat", "a.png": 0}),
        ("boxes.json", {"boxes.json": COCO, "a.png": 0}),
        ("data.yaml", YOLO),
        (
            "ImageSets/Main/train.txt",
            {"ImageSets/Main/train.txt": "a", "JPEGImages/a.jpg": 0, "Annotations/a.xml": VOC},
        ),
    ],
)
@pytest.mark.parametrize("missing_at_first", [False, True])
def test_a_change_of_the_last_file_is_noticed(tmp_path, given, files, missing_at_first):
    (results := tmp_path / "results").mkdir()
    options, last = dict.fromkeys(["source", "target"], tmp_path / "in" / given), list(files)[-1]
    for name, content in files.items():
        if name != last or not missing_at_first:
            write(tmp_path / "in" / name, content, 4)
    method = "fomo-shift" if given.endswith((".csv", "site")) else "irg-sfod"
    before = prepare(results, method, "own", None, ("a", "b"), options, results)
    assert prepare(results, method, "own", None, ("a", "b"), options, results) == before
    write(tmp_path / "in" / last, files[last], 6)
    assert before.stamp != stamp(before.origins, results)
    assert before.digest != prepare(results, method, "own", None, ("a", "b"), options, results).digest
