import json
import re

import irg_sfod
import numpy as np
import openpyxl
import pytest
import torch
from da_core import InputError
from da_core.data import Unlabelled
from da_core.data.images import open_image, upright_size
from da_core.data.splits import TESTING, TRAINING
from irg_sfod.boxes import BoxPredictions, Detections
from irg_sfod.io import predictions
from irg_sfod.io.images import labelled_images, plain_images
from irg_sfod.io.predictions import read_table
from PIL import ExifTags, Image

EXPECTED = [[("cat", [10, 5, 30, 25]), ("no", [40, 10, 80, 40])], []]


def image(path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    picture = Image.new("RGB", (80, 40))
    picture.paste("white", (10, 5, 30, 25))
    picture.save(path, **options)


def text(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content, "utf-8", newline="")
    return path


def xml(*boxes, size=(80, 40), extra=""):
    objects = "".join(
        f"<object><name>{name}</name>{extra}<bndbox><xmin>{a}</xmin><ymin>{b}</ymin><xmax>{c}</xmax><ymax>{d}</ymax>"
        "</bndbox></object>"
        for name, a, b, c, d in boxes
    )
    return f"<annotation><size><width>{size[0]}</width><height>{size[1]}</height></size>{objects}</annotation>"


def voc(root, photos="JPEGImages", annotations="Annotations"):
    image(root / photos / "a é.JPG")
    image(root / photos / "b.png")
    text(root / annotations / "a é.xml", xml((" cat ", 11, "6.0", 30, 25), ("no", 41, 11, 95, 44), ("no", 5, 5, 5, 9)))
    text(root / annotations / "b.xml", "\ufeff" + xml(size=(0, 0)))
    text(root / annotations / "._b.xml", "litter")
    return root


def coco(root, **changes):
    for name in ("train2017/a.jpg", "train2017/b.jpg", "val2017/a.jpg"):
        image(root / name)
    content = {
        "images": [{"id": 9, "file_name": "b.jpg"}, {"id": 4, "file_name": "a.jpg", "width": 80, "height": 40}],
        "categories": [{"id": 3, "name": "no"}, {"id": 17, "name": "cat"}, {"id": 0, "name": "unused"}],
        "annotations": [
            {"image_id": 4, "category_id": 17, "bbox": [10, 5, 20, 20]},
            {"image_id": 4, "category_id": 3, "bbox": [40, 10, 45.5, 30], "iscrowd": 1},
        ],
    }
    return text(root / "annotations" / "instances_train2017.json", json.dumps(content | changes))


def yolo(root, lines="1 0.25 0.375 0.25 0.5\r\n\r\n0\t0.5 0.25 1 0.25 1 1\r\n"):
    for name in ("train/images/a.jpg", "train/images/b.jpg", "valid/images/c.jpg"):
        image(root / name)
    text(root / "train" / "labels" / "a.txt", "\ufeff" + lines)
    text(root / "data.yaml", "path: /elsewhere\ntrain: ../train/images\nval: valid/images\nnames: [no, cat]\n")
    return root


def yolo_with_a_list(root):
    (yolo(root) / "data.yaml").unlink()
    return text(root / "train" / "classes.txt", "no\r\ncat\r\n").parent


def yolo_from_other_tools(root):
    """Capitals, a doubled suffix, and Label Studio's notes."""
    root = yolo_with_a_list(root)
    (root / "images").rename(root / "Images")
    (root / "labels/a.txt").rename(root / "labels/a.jpg.txt")
    return text(root / "notes.json", "{}").parent


def yolo_elsewhere(root):
    """Its `path` beats the folders beside it."""
    yolo(root / "there"), yolo(root / "here", "")
    return text(root / "here/other.yaml", f"path: {root}/there\ntrain: train/images\ntest: null\nnames: [no, cat]")


def voc_with_a_namesake(root):
    image(root / "drawn" / "b.png")
    return voc(root, ".", ".")


def coco_with_splits(root):
    text(root / "annotations/instances_val2017.json", "{}")
    return coco(root).parents[1]


def write_table(out, ids, found, classes):
    predictions.write_table(out, BoxPredictions(ids, found, classes), Unlabelled(out, ids, []))


def boxes(data):
    return [
        [(data.classes[label], corners.tolist()) for label, corners in zip(o.labels, o.corners, strict=True)]
        for o in data.labels
    ]


@pytest.mark.parametrize(
    "write",
    [
        voc,
        lambda root: voc(root, ".", "."),
        coco,
        lambda root: coco(root).parents[1],
        yolo,
        lambda root: yolo(root) / "train",
        yolo_with_a_list,
        yolo_from_other_tools,
        yolo_elsewhere,
        voc_with_a_namesake,
        coco_with_splits,
    ],
)
def test_every_format_gives_the_same_boxes(write, tmp_path):
    data = labelled_images(write(tmp_path), TRAINING)
    assert (data.classes, boxes(data)) == (("cat", "no"), EXPECTED)


def test_voc_splits(tmp_path):
    text(voc(tmp_path) / "ImageSets/Main/train.txt", "a é\r\n\r\n")
    listing = text(tmp_path / "ImageSets/Main/val.txt", "b.png")
    assert labelled_images(tmp_path, TRAINING).inputs.ids == ["JPEGImages/a é.JPG"]
    assert labelled_images(tmp_path, TESTING).inputs.ids == ["JPEGImages/b.png"]
    assert labelled_images(listing, TRAINING).inputs.ids == ["JPEGImages/b.png"]


@pytest.mark.parametrize(("split", "listed"), [("train", "a é"), ("test", "b")])
def test_one_list_keeps_training_and_test_images_apart_even_in_a_wrapper(split, listed, tmp_path):
    text(voc(tmp_path / "VOC2007") / f"ImageSets/Main/{split}.txt", listed)
    names = [[file.stem for file in labelled_images(tmp_path, splits).inputs.items] for splits in (TRAINING, TESTING)]
    assert names == [["a é"], ["b"]]


def cvat_voc(root, subsets):
    for subset, label in subsets.items():
        image(root / f"JPEGImages/{label} 1.jpg")
        text(root / f"Annotations/{label} 1.xml", xml((label, 1, 1, 9, 9)))
        text(root / f"ImageSets/Main/{subset}.txt", f"{label} 1\n")
    text(root / "ImageSets/Main/train_test.txt", "cat 1 -1\ndog 1  1\n")  # VOC's list for the class `train`


def cvat_coco(root, subsets):
    for subset, label in subsets.items():
        image(root / f"images/{subset}/frame.jpg")
        content = {"images": [{"id": 1, "file_name": "frame.jpg"}], "categories": [{"id": 1, "name": label}]}
        content["annotations"] = [{"image_id": 1, "category_id": 1, "bbox": [0, 0, 9, 9]}]
        text(root / f"annotations/instances_{subset}.json", json.dumps(content))
    text(root / "test_found.json", "[]")


def cvat_darknet(root, subsets):
    text(root / "obj.names", "\n".join(subsets.values()))
    for index, subset in enumerate(subsets):
        image(root / f"obj_{subset}_data/frame.jpg")
        text(root / f"obj_{subset}_data/frame.txt", f"{index} .5 .5 .1 .1")


def cvat_ultralytics(root, subsets):
    keys = "".join(f"{subset}: {subset}.txt\n" for subset in subsets)
    text(root / "data.yaml", f"{keys}path: .\nnames: [{', '.join(subsets.values())}]")
    for index, subset in enumerate(subsets):
        image(root / f"images/{subset}/frame.jpg")
        text(root / f"labels/{subset}/frame.txt", f"{index} .5 .5 .1 .1")
        text(root / f"{subset}.txt", f"data/images/{subset}/frame.jpg")


@pytest.mark.parametrize("export", [cvat_voc, cvat_coco, cvat_darknet, cvat_ultralytics])
@pytest.mark.parametrize(
    "names", [("Train", "Test", "Validation"), ("Training", "Validation"), ("default", "TEST"), ("train_2", "holdout")]
)
def test_cvats_subsets_are_kept_apart(export, names, tmp_path, caplog):
    export(tmp_path, dict(zip(names, ("cat", "dog", "fox"), strict=False)))
    assert [labelled_images(tmp_path, splits).classes for splits in (TRAINING, TESTING)] == [("cat",), ("dog",)]
    assert "of other splits" in caplog.text


def test_a_missing_split_matters_only_to_those_who_want_it(tmp_path):
    text(yolo(tmp_path) / "data.yaml", "test: gone\ntrain: train/images\nnames: [no, cat]")
    assert boxes(labelled_images(tmp_path, TRAINING)) == EXPECTED
    with pytest.raises(InputError, match="gone"):
        labelled_images(tmp_path, TESTING)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize("write", [voc, coco, yolo, yolo_with_a_list])
def test_text_as_windows_saves_it(write, encoding, tmp_path):
    path = write(tmp_path)
    for file in tmp_path.rglob("[!.]*"):
        if file.suffix in (".xml", ".json", ".txt", ".yaml"):
            file.write_text(re.sub(r"\bcat\b", "bébé", file.read_text("utf-8-sig")), encoding)
    assert labelled_images(path, TRAINING).classes == ("bébé", "no")


def test_what_is_left_out_is_counted(tmp_path, caplog):
    image(voc(tmp_path / "voc") / "JPEGImages/unlabelled.jpg")
    text(tmp_path / "voc/JPEGImages/phone.heic", "")
    image(tmp_path / "coco/train2017/unlisted.jpg")
    labelled_images(tmp_path / "voc", TRAINING), labelled_images(coco(tmp_path / "coco"), TRAINING)
    reasons = ["1 file such as phone.heic", "1 image with no XML", "1 object with no area", "1 image that it does not"]
    assert all(reason in message for reason, message in zip(reasons, caplog.messages, strict=True))


def test_boxes_in_memory_are_read_as_files_are():
    images, corners = torch.zeros(2, 3, 40, 80), torch.tensor([[10.0, 5, 30, 25], [40, 10, 95, 44]])
    targets = [{"boxes": corners, "labels": ["cat", "no"], "iscrowd": [0, 1]}, {"boxes": [], "labels": []}]
    data = labelled_images((images, targets), TRAINING)
    assert (data.inputs.ids, boxes(data), data.labels[0].crowd.tolist()) == (["0", "1"], EXPECTED, [False, True])
    for wrong in (images, (images, targets[:1]), (images, [{"boxes": corners, "labels": [1]}] * 2)):
        with pytest.raises(InputError, match="N × 4"):
            labelled_images(wrong, TRAINING)


def test_a_table_without_detections_scores_nothing(tmp_path):
    write_table(tmp_path / "found.csv", [], [], [])
    assert irg_sfod.score(tmp_path / "found.csv", voc(tmp_path / "voc")).headline == 0


def test_a_workbook_is_scored_and_keeps_labels_as_text(tmp_path):
    text(voc(tmp_path) / "Annotations/b.xml", xml(("=1+1", 1, 1, 9, 9)))
    found = Detections(np.array([[0, 0, 9, 9]]), np.array([0]), np.array([0.5]))
    write_table(tmp_path / "found.xlsx", ["b.png"], [found], ["=1+1"])
    assert openpyxl.load_workbook(tmp_path / "found.xlsx").active["B2"].data_type == "s"
    assert irg_sfod.score(tmp_path / "found.xlsx", tmp_path).metrics["ap50/=1+1"] == 100


def test_a_photo_turned_by_xmp_has_the_size_that_it_is_decoded_at(tmp_path):
    image(photo := tmp_path / "a.jpg", xmp=b'<rdf:Description tiff:Orientation="6"/>')
    assert upright_size(photo) == open_image(photo).size == (40, 80)


def test_difficult_and_crowd_flags(tmp_path):
    text(voc(tmp_path / "voc") / "Annotations/b.xml", xml(("cat", 1, 1, 9, 9), extra="<difficult>1</difficult>"))
    assert [o.difficult.tolist() for o in labelled_images(tmp_path / "voc", TRAINING).labels] == [[False] * 2, [True]]
    assert labelled_images(coco(tmp_path / "coco"), TRAINING).labels[0].crowd.tolist() == [False, True]


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_stay_on_their_object_in_a_turned_photo(orientation, suffix, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    image(photo := tmp_path / f"a.{suffix}", exif=exif)
    x0, y0, x1, y1 = open_image(photo).convert("L").point(lambda value: value > 127).getbbox()
    for drawn in (xml(("cat", 11, 6, 30, 25)), xml(("cat", x0 + 1, y0 + 1, x1, y1), size=(40, 80))):
        text(tmp_path / "a.xml", drawn)
        assert boxes(labelled_images(tmp_path, TRAINING)) == [[("cat", [x0, y0, x1, y1])]]


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda root: text(voc(root) / "Annotations/b.xml", "<annotation>").parents[1], r"b\.xml: cannot be read"),
        (lambda root: text(voc(root) / "Annotations/b.xml", xml(size=(160, 80))).parents[1], "says 160 × 80"),
        (lambda root: text(voc(root) / "Annotations/b.xml", xml(("cat", "nan", 1, 2, 2))).parents[1], "a corner"),
        (lambda root: text(voc(root) / "Annotations/c.xml", xml()).parents[1], "found no image 'c'"),
        (lambda root: text(voc(root) / "ImageSets/Main/train.txt", "z"), "lists 'z'"),
        (lambda root: coco(root, categories=[]), "category 17"),
        (lambda root: coco(root, images=[{"id": 1}, {"id": 1}]), "2 images have the id 1"),
        (lambda root: coco(root, images=[{"id": 4, "file_name": "test/b.jpg"}]), "of another split"),
        (lambda root: coco(root, annotations=[{"image_id": 4, "category_id": 3, "bbox": [0, 0, 0.5, 1]}]), "in pixels"),
        (lambda root: text(root / "results.json", "[]"), "predictions, not true labels"),
        (lambda root: yolo(root, "0 20 15 20 20"), "between 0 and 1"),
        (lambda root: yolo(root, "0 0.5 0.5 0.1 0.1 0.93"), "has the line"),
        (lambda root: yolo(root, "2 0.5 0.5 0.1 0.1"), "uses class 2"),
        (lambda root: text(yolo(root) / "train/labels/b (1).txt", "0 .5 .5 .1 .1").parents[2], "matches no image"),
        (lambda root: root, "found no labelled boxes"),
    ],
)
def test_bad_annotations_are_named(write, message, tmp_path):
    with pytest.raises(InputError, match=message):
        labelled_images(write(tmp_path), TRAINING)


def test_unlabelled_images_leave_out_masks_and_open_no_annotation(tmp_path):
    text(voc(tmp_path) / "Annotations/b.xml", "not XML")
    image(tmp_path / "SegmentationClass/b.png")
    assert plain_images(tmp_path).ids == ["JPEGImages/a é.JPG", "JPEGImages/b.png"]


@pytest.mark.parametrize("prefix", ["", "JPEGImages/", "all/JPEGImages/"])
def test_score_matches_images_from_any_folder_and_classes_by_name(prefix, tmp_path):
    found = Detections(np.array([[40, 10, 80, 40], [10, 5, 30, 25]]), np.array([0, 1]), np.array([0.9, 0.8]))
    ids = [f"{prefix}a é.JPG", f"{prefix}another split.jpg"]
    write_table(tmp_path / "found.csv", ids, [found, found], ["no", "cat"])
    assert irg_sfod.score(tmp_path / "found.csv", voc(tmp_path / "voc")).metrics["ap"] == 100
    write_table(tmp_path / "found.csv", [f"{split}/JPEGImages/b.png" for split in "xy"], [found] * 2, ["no", "cat"])
    with pytest.raises(InputError, match="cannot tell which image"):
        irg_sfod.score(tmp_path / "found.csv", tmp_path / "voc")
    write_table(tmp_path / "found.csv", ids[1:], [found], ["no", "cat"])
    with pytest.raises(InputError, match="names none of the labelled images"):
        irg_sfod.score(tmp_path / "found.csv", tmp_path / "voc")


def test_detections_that_a_spreadsheet_saved_and_names_with_odd_spaces(tmp_path):
    text(voc(tmp_path) / "Annotations/b.xml", xml(("red\xa0 fox", 1, 1, 9, 9)))
    data = labelled_images(tmp_path, TESTING)
    assert data.classes == ("cat", "no", "red fox")
    saved = "Run 3\r\n\r\nLabel;ID;note;Score;x0;y0;x1;y1;\r\ncat;b.png;ok;0,5;1,25;2;3;4;\r\n"
    read = read_table(text(tmp_path / "found.csv", saved), data.inputs)
    first, second = read.images
    assert (len(first), read.classes, second.scores.tolist()) == (0, ["cat"], [0.5])
    assert second.corners.tolist() == [[1.25, 2, 3, 4]]
