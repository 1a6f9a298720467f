import copy

import irg_sfod
import numpy as np
import pytest
import torch
from da_core.training import Trainer
from detectron2.structures import Boxes, Instances
from detectron2.utils.events import EventStorage
from irg_sfod import InputError, Options
from irg_sfod.boxes import UNSURE, Detections
from irg_sfod.default.adabn import adabn
from irg_sfod.default.pseudo_labels import PerClassTeacher
from irg_sfod.faster_rcnn.augmentation import StrongView
from irg_sfod.faster_rcnn.conversion import built
from irg_sfod.faster_rcnn.detector import Detector, Output
from irg_sfod.io.images import plain_images
from irg_sfod.paper.algorithm import MeanTeacher
from irg_sfod.recipes import RECIPES, Labels
from irg_sfod.synthetic import write_domain
from PIL import Image

PAPER = RECIPES["paper"].teaching


@pytest.fixture
def detector(world):
    return built(irg_sfod.load(world / "model"), "cpu")


@pytest.fixture
def files(world):
    return plain_images(world / "few").items


def weights(model):
    return (model / "weights.safetensors").read_bytes()


def test_the_default_recipe_gains_in_fog_and_the_rare_small_class_survives(world, tmp_path):
    options = Options(settings={"teaching": {"steps": 15}, "survey": 64})
    report = irg_sfod.adapt(world / "model", world / "fog", tmp_path / "out", options=options)
    before, after = (irg_sfod.evaluate(model, world / "test").metrics for model in (world / "model", tmp_path / "out"))
    assert report.verdict == "adapted"
    assert report.chosen == "self-training"
    assert after["ap50"] > before["ap50"] + 10
    assert after["ap50/cross"] > before["ap50/cross"] + 10
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert 'alt="Boxes before and after"' in page
    assert 'alt="Relations before and after the graph"' in page


@pytest.mark.parametrize("rate", [0.02, 1e12], ids=["collapse", "not finite"])
def test_teaching_that_goes_wrong_is_undone(rate, world, tmp_path):
    teaching = {"epochs": 1, "steps": 4, "batch": 1, "keep": 0, "optimiser": {"kind": "adamw", "rate": rate}}
    options = Options(settings={"shift": 0, "statistics": 0, "survey": 16, "teaching": teaching})
    report = irg_sfod.adapt(world / "model", world / "clear", tmp_path / "out", options=options)
    assert report.verdict == "unchanged"
    assert "Not applied: self-training" in report.reason
    assert report.checks["self-training"][0].passed == (rate < 1)
    assert weights(tmp_path / "out") == weights(world / "model")


def test_a_trained_detector_is_left_alone_at_its_own_site(world, tmp_path):
    report = irg_sfod.adapt(world / "model", write_domain(tmp_path / "more", 40, fog=False, seed=9), tmp_path / "out")
    assert report.verdict == "unchanged"
    assert weights(tmp_path / "out") == weights(world / "model")


def test_on_too_few_images_only_the_paper_recipe_adapts(world, tmp_path):
    assert irg_sfod.adapt(world / "model", world / "few", tmp_path / "default").verdict == "unchanged"
    options = Options(recipe="paper", settings={"teaching": {"epochs": 1}})
    report = irg_sfod.adapt(world / "model", world / "few", tmp_path / "paper", options=options)
    assert report.verdict == "adapted"
    assert len(report.curves["teach/loss_contrast"]) == 3
    assert weights(tmp_path / "default") == weights(world / "model") != weights(tmp_path / "paper")


def test_a_damaged_image_is_named(world, files, tmp_path):
    (tmp_path / "cut.jpg").write_bytes(files[0].read_bytes()[:900])
    with pytest.raises(InputError, match=r"cut\.jpg"):
        irg_sfod.adapt(world / "model", tmp_path, tmp_path / "out")


def test_the_detection_losses_are_detectron2s_own(detector, files):
    pixels, corners, labels = detector.read(files[0]), torch.tensor([[5.0, 5, 30, 35]]), torch.tensor([1])
    instances = Instances(pixels.shape[1:], gt_boxes=Boxes(corners), gt_classes=labels)
    detector.network.train()
    torch.manual_seed(0)
    with EventStorage():
        theirs = detector.network([{"image": pixels, "instances": instances}])
    torch.manual_seed(0)
    ours = detector.losses(detector.features([pixels]), [(corners, labels)])
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


def test_an_unsure_object_is_not_taught_as_background(detector, files):
    pixels = detector.read(files[0])
    found = detector.run([pixels])[0]
    detector.network.proposal_generator.batch_size_per_image = 10_000
    spared, forgotten = (
        detector.losses(detector.features([pixels]), [(corners, torch.full([len(corners)], UNSURE))])
        for corners in (found.corners, found.corners[:0])
    )
    assert spared["loss_cls"] < forgotten["loss_cls"] / 2
    assert spared["loss_rpn_cls"] < forgotten["loss_rpn_cls"] / 2


def test_a_faint_class_gets_pseudo_labels_only_from_its_own_threshold(detector, monkeypatch):
    labels, scores = np.array([0, 0, 0, 1, 1, 1, 1]), np.array([0.99, 0.95, 0.5, 0.6, 0.4, 0.3, 0.06], np.float32)
    monkeypatch.setattr(Detector, "detect", lambda *_: [Detections(np.zeros((7, 4)), labels, scores)])
    output = Output(None, None, torch.zeros(7, 4), torch.tensor(labels), torch.tensor(scores))
    ours = PerClassTeacher(detector, PAPER.model_copy(update={"labels": Labels(share=1, unsure=0.1)}), [])
    ours.start_epoch()
    assert MeanTeacher(detector, PAPER).pseudo_labels(output)[1].tolist() == [0, 0]
    assert ours.pseudo_labels(output)[1].tolist() == [0, 0, UNSURE, 1, UNSURE, UNSURE]
    assert ours.thresholds[2] == 0.9


def test_padding_stays_out_of_the_statistics(detector, tmp_path):
    for name, size in {"wide": (110, 100), "tall": (100, 110)}.items():
        Image.new("RGB", size, "white").save(tmp_path / f"{name}.png")
    alike, mixed = (
        adabn(detector, [tmp_path / "wide.png", tmp_path / f"{name}.png"], 1).network.backbone.bottom_up.stem
        for name in ("wide", "tall")
    )
    torch.testing.assert_close(mixed.conv1.norm.running_mean, alike.conv1.norm.running_mean)


def test_the_teacher_moves_once_an_epoch(detector, files):
    teaching = MeanTeacher(detector, PAPER.model_copy(update={"epochs": 1}))
    teaching.fit(files, Trainer.start(Options(), "once"))
    source, student, teacher = (d.classifier.weight for d in (detector, teaching.student, teaching.teacher))
    assert not torch.equal(student, source)
    torch.testing.assert_close(teacher, 0.9 * source + 0.1 * student, atol=1e-7, rtol=0)


def test_a_batch_has_one_graph_an_image_even_with_no_pseudo_label(detector, files):
    teaching = MeanTeacher(detector, PAPER.model_copy(update={"labels": Labels(rule="fixed", threshold=1, unsure=1)}))
    weak = [detector.read(file) for file in files[:2]]
    strong = [StrongView.of(pixels, PAPER.views) for pixels in weak]
    together, first, second = (teaching.losses(weak[part], strong[part]) for part in map(slice, (0, 0, 1), (2, 1, 2)))
    assert all(loss.isfinite() for loss in together.values())
    assert together["loss_box_reg"] == 0
    for name in ("loss_distillation", "loss_contrast"):
        torch.testing.assert_close(together[name], (first[name] + second[name]) / 2, atol=1e-3, rtol=1e-3)


def test_an_interrupted_run_resumes_to_the_same_teacher(detector, files, monkeypatch):
    settings = RECIPES["default"].teaching.model_copy(update={"epochs": 1, "steps": 2, "batch": 1})
    losses, calls = MeanTeacher.losses, []

    def interrupted_once(*arguments):
        calls.append(None)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return losses(*arguments)

    def teach(checkpoint_seconds):
        trainer = Trainer.start(Options(), "resume")
        trainer.checkpoint_seconds = checkpoint_seconds
        (teaching := PerClassTeacher(detector, settings, files)).fit(files, trainer)
        return copy.deepcopy(teaching.teacher.network.state_dict())

    monkeypatch.setattr(MeanTeacher, "losses", interrupted_once)
    whole = teach(1000)
    with pytest.raises(KeyboardInterrupt):
        teach(0)
    torch.testing.assert_close(teach(1000), whole)
    assert len(calls) == 5
