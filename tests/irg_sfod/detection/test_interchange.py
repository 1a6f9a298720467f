"""Models and predictions on their way to and from plain detectron2 and pycocotools."""

import csv
import json
import pickle
from importlib.resources import files

import irg_sfod
import numpy as np
import pytest
import timm
import torch
import yaml
from da_core.data.splits import TRAINING
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import downgrade_config, get_cfg
from detectron2.engine import DefaultPredictor
from detectron2.modeling import build_model
from irg_sfod import InputError, Options
from irg_sfod.faster_rcnn import architectures
from irg_sfod.io.images import labelled_images
from irg_sfod.recipes import RECIPES
from PIL import Image
from pycocotools.coco import COCO

ZOO = files("detectron2") / "model_zoo" / "configs" / "COCO-InstanceSegmentation"
NARROW = """
_BASE_: {base}
MODEL:
  PIXEL_STD: [57.0, 57.0, 57.0]
  RESNETS: {{STEM_OUT_CHANNELS: 8, RES2_OUT_CHANNELS: 8, WIDTH_PER_GROUP: 2}}
  FPN: {{OUT_CHANNELS: 8}}
  RPN: {{POST_NMS_TOPK_TRAIN: 16, POST_NMS_TOPK_TEST: 16}}
  ROI_HEADS: {{NUM_CLASSES: 2}}
  ROI_BOX_HEAD: {{FC_DIM: 16}}
  ROI_MASK_HEAD: {{CONV_DIM: 4}}
INPUT: {{MIN_SIZE_TEST: 64}}
"""


def config_of(file):
    config = get_cfg()
    config.merge_from_file(str(file))
    config.MODEL.DEVICE = "cpu"
    return config


def users_model(folder, kind="FPN"):
    """A small untrained Mask R-CNN, as detectron2's trainer would leave it."""
    folder.mkdir()
    (folder / "config.yaml").write_text(NARROW.format(base=ZOO / f"mask_rcnn_R_50_{kind}_1x.yaml"))
    torch.manual_seed(0)
    network = build_model(config_of(folder / "config.yaml"))
    for name, value in network.state_dict().items():
        if name.endswith("conv3.norm.weight"):
            value.fill_(0.1)
    DetectionCheckpointer(network, str(folder)).save("model_final", iteration=9)
    return network


def rows(file):
    with file.open(newline="") as stream:
        return list(csv.reader(stream))[1:]


def assert_plain_detectron2_agrees(model, world, folder):
    Image.open(world / "few/JPEGImages/0000.jpg").resize((150, 110)).save(image := folder / "wide.png")
    irg_sfod.predict(model, image, folder / "found.csv")
    irg_sfod.export(model, folder / "exported")
    predictor = DefaultPredictor(config_of(folder / "exported/config.yaml"))
    theirs, ours = predictor(np.asarray(Image.open(image))[..., ::-1])["instances"], rows(folder / "found.csv")
    names = (folder / "exported/classes.txt").read_text().splitlines()
    assert len(ours) > 0
    assert [row[1] for row in ours] == [names[label] for label in theirs.pred_classes]
    expected = np.column_stack([theirs.scores, theirs.pred_boxes.tensor])
    assert np.array([row[2:] for row in ours], float) == pytest.approx(expected, abs=0.02)
    return predictor.model


def test_an_exported_model_detects_the_same_in_plain_detectron2(world, tmp_path):
    assert_plain_detectron2_agrees(world / "model", world, tmp_path)
    irg_sfod.predict(tmp_path / "exported", tmp_path / "wide.png", tmp_path / "again.csv")
    assert rows(tmp_path / "again.csv") == rows(tmp_path / "found.csv")


@pytest.mark.parametrize(("kind", "checkpoint"), [("FPN", "model_final.pth"), ("C4", "zoo.pkl")])
def test_a_users_mask_rcnn_is_adapted_and_keeps_its_mask_head(kind, checkpoint, world, tmp_path):
    before = users_model(own := tmp_path / "own", kind).state_dict()
    arrays = {name: value.numpy() for name, value in before.items()}
    (own / "zoo.pkl").write_bytes(pickle.dumps({"model": arrays, "__author__": "zoo"}))
    (own / "names").write_text("$x$\n<b>\n")
    options = Options(recipe="paper", settings={"teaching": {"epochs": 1, "batch": 2, "labels": {"threshold": 0.3}}})
    given = {"weights": own / checkpoint, "classes": own / "names"}
    irg_sfod.adapt(own / "config.yaml", world / "few", tmp_path / "out", **given, options=options)
    after = assert_plain_detectron2_agrees(tmp_path / "out", world, tmp_path).state_dict()
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert "roi_heads.box_predictor.cls_score.weight" in changed
    assert any("mask_head" in name for name in after)
    assert not any("mask_head" in name or "stem" in name for name in changed)
    assert "&lt;b&gt;" in (tmp_path / "out/report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("NUM_CLASSES: 2", "NUM_CLASSES: 3", r"model_final\.pth does not fit its config"),
        ("MODEL:", "MODEL:\n  MASK_ON: false", "roi_heads.mask_head.* needs nothing"),
        ("MODEL:", "MODEL:\n  META_ARCHITECTURE: RetinaNet", "Give a Faster R-CNN"),
        ("64}", "!!python/object/apply:eval ['64']}", "plain YAML"),
    ],
)
def test_a_config_that_cannot_be_used_is_an_error(old, new, message, world, tmp_path):
    users_model(own := tmp_path / "own")
    (own / "config.yaml").write_text((own / "config.yaml").read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        irg_sfod.predict(own, world / "few", tmp_path / "found.csv")


def test_keys_from_a_later_detectron2_are_carried_and_named(world, tmp_path, caplog):
    users_model(own := tmp_path / "own")
    with (own / "config.yaml").open("a") as file:
        file.write("SOLVER: {NUM_DECAYS: 3}\n")
    irg_sfod.export(own, tmp_path / "out")
    assert "NUM_DECAYS: 3" in (tmp_path / "out/config.yaml").read_text()
    assert "SOLVER.NUM_DECAYS" in caplog.text


@pytest.mark.parametrize("version", ["VERSION: 1", "", "VERSION: 2"])
def test_a_version_1_config_keeps_its_anchors_and_thresholds(version, tmp_path):
    users_model(own := tmp_path / "own", "C4")
    values = yaml.safe_load(downgrade_config(config_of(own / "config.yaml"), 1).dump())
    values["MODEL"]["RPN"]["ANCHOR_SIZES"], values["MODEL"]["ROI_HEADS"]["NMS"] = "(8, 12, 16, 24, 32)", 0.3
    del values["VERSION"]
    (own / "config.yaml").write_text(f"# Zürich\n{version}\n{yaml.safe_dump(values)}", "cp1252")
    if version == "VERSION: 2":
        with pytest.raises(InputError, match="is a key of another"):
            irg_sfod.export(own, tmp_path / "out")
    else:
        irg_sfod.export(own, tmp_path / "out")
        model = config_of(tmp_path / "out/config.yaml").MODEL
        assert (model.ANCHOR_GENERATOR.SIZES, model.ROI_HEADS.NMS_THRESH_TEST) == ([8, 12, 16, 24, 32], 0.3)


def test_the_papers_detector_computes_timms_resnet50(world, monkeypatch):
    torch.manual_seed(0)
    resnet = timm.create_model("resnet50", num_classes=0, zero_init_last=False).eval()
    monkeypatch.setattr(architectures, "load_backbone", lambda name: resnet)
    data = labelled_images(world / "few", TRAINING)
    network = architectures.new_detector(data, RECIPES["paper"].training, torch.device("cpu")).network
    with torch.no_grad():
        pixels = torch.randn(1, 3, 64, 64)
        ours, theirs = network.roi_heads.res5(network.backbone(pixels)["res4"]), resnet.forward_features(pixels)
    assert (ours - theirs).norm() < 1e-4 * theirs.norm()


def test_coco_results_use_the_inputs_ids(world, tmp_path):
    (tmp_path / "a.jpg").write_bytes((world / "few/JPEGImages/0000.jpg").read_bytes())
    categories = [{"id": 40, "name": "square"}, {"id": 7, "name": "disc"}, {"id": 2, "name": "cross"}]
    content = {"info": {}, "images": [{"id": 31, "file_name": "a.jpg"}], "categories": categories}
    (tmp_path / "images.json").write_text(json.dumps(content))
    for out in ("found.json", "found.csv"):
        irg_sfod.predict(world / "model", tmp_path / "images.json", tmp_path / out)
    known = COCO(tmp_path / "images.json")
    results = known.loadRes(str(tmp_path / "found.json")).imgToAnns[31]
    for result, (_, label, _, *corners) in zip(results, rows(tmp_path / "found.csv"), strict=True):
        x, y, width, height = result["bbox"]
        assert known.cats[result["category_id"]]["name"] == label
        assert [x, y, x + width, y + height] == pytest.approx(list(map(float, corners)), abs=0.011)
