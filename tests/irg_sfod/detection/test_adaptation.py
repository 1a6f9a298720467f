import copy
from dataclasses import replace

import irg_sfod
import numpy as np
import pytest
import torch
from da_core.training import Trainer
from detectron2.structures import Boxes, Instances
from detectron2.utils.events import EventStorage
from irg_sfod import InputError, Options
from irg_sfod.boxes import UNSURE, overlaps
from irg_sfod.default.adabn import adabn
from irg_sfod.default.retention import retention
from irg_sfod.default.self_training import SelfTraining
from irg_sfod.faster_rcnn.architectures import new_detector
from irg_sfod.faster_rcnn.augmentation import StrongView
from irg_sfod.faster_rcnn.conversion import built
from irg_sfod.faster_rcnn.sampling import Examples, crop_side
from irg_sfod.io.images import labelled_images, plain_images
from irg_sfod.paper.algorithm import MeanTeacher
from irg_sfod.recipes import RECIPES, Graph, Labels, Teaching, Training, Views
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
    assert list(report.checks) == ["adaptation", "contrast", "AdaBN", "self-training"]
    assert after["ap50"] > before["ap50"] + 10
    assert after["ap50/cross"] > before["ap50/cross"] + 10
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert 'alt="Boxes before and after"' in page


@pytest.mark.parametrize("rate", [0.02, 1e12], ids=["collapse", "not finite"])
def test_teaching_that_goes_wrong_is_undone(rate, world, tmp_path):
    teaching = {"epochs": 1, "steps": 4, "batch": 1, "keep": 0, "optimiser": {"kind": "adamw", "rate": rate}}
    options = Options(settings={"shift": 0, "contrast": False, "statistics": 0, "survey": 16, "teaching": teaching})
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
    assert 'alt="Relations before and after the graph"' in (tmp_path / "paper/report.html").read_text("utf-8")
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


def test_a_class_without_pseudo_labels_is_not_taught_as_background(detector, files):
    pixels = detector.read(files[0])
    label, nothing = int(detector.run([pixels])[0].labels[0]), (torch.zeros(0, 4), torch.zeros(0, dtype=torch.long))
    for untaught, sign in (([], 1), ([label], -1)):
        loss = detector.losses(detector.features([pixels]), [nothing], untaught)["loss_cls"]
        assert torch.autograd.grad(loss, detector.classifier.bias)[0][label].sign() == sign


def test_retention_is_the_divergence_of_a_class_and_the_move_of_its_box(detector, files):
    pixels, student = [detector.read(files[0])], detector.copy()
    (output,) = detector.run(pixels)

    def loss():
        return retention(student, student.features(pixels), detector, pixels, [1]).item()

    assert loss() == pytest.approx(0, abs=1e-4)
    student.classifier.bias.data[1] += 1
    student.network.roi_heads.box_predictor.bbox_pred.bias.data += 0.5
    p, q = (each.classifier(output.regions).double().softmax(1)[:, 1] for each in (detector, student))
    divergence = p * (p / q).log() + (1 - p) * ((1 - p) / (1 - q)).log()
    assert loss() == pytest.approx(((divergence + 4 * 0.5 * p).sum() / (p.sum() + 1)).item(), rel=1e-3)


def test_only_a_class_that_is_too_rare_to_teach_is_held(detector, world):
    files = plain_images(world / "clear").items[:8]
    for least, held in ((1, False), (1000, True)):
        (teaching := SelfTraining(detector, Teaching(labels=Labels(least=least)))).start_epoch(files)
        assert ("loss_retention" in teaching.step_losses(files[:2])) is held


def test_a_rare_class_that_falls_back_is_held_to_the_other_detector(detector, world):
    (blind := detector.copy()).classifier.bias.data[:-1] = -100
    files, losses = plain_images(world / "clear").items[:8], []
    for fallback in (None, (detector, np.array([1]))):
        (teaching := SelfTraining(blind, Teaching(labels=Labels(least=1000)), fallback)).start_epoch(files)
        losses.append(teaching.step_losses(files)["loss_retention"].item())
    assert losses[0] < 1e-3 < 1 < losses[1]


def test_cores_that_share_the_images_find_what_one_does(detector, world):
    files, threads = plain_images(world / "clear").items[:16], torch.get_num_threads()
    torch.set_num_threads(2)
    shared = list(detector.detect(files))
    torch.set_num_threads(threads)
    assert len(shared) == 16
    for file, found in zip(files, shared, strict=True):
        np.testing.assert_allclose(found.scores[:3], next(detector.detect([file])).scores[:3], atol=1e-3)


def test_a_mirrored_view_gives_boxes_in_the_images_own_place(detector, files):
    plain, mirrored = (next(detector.detect(files, mirror=mirror)) for mirror in (False, True))
    assert overlaps(plain.corners[:1], mirrored.corners).max() > 0.6


def test_a_class_that_falls_back_is_labelled_by_the_other_detector(detector, world):
    (blind := detector.copy()).classifier.bias.data[:-1] = -100
    files = plain_images(world / "clear").items[:8]
    (teaching := SelfTraining(blind, Teaching(), (detector, np.array([1])))).start_epoch(files)
    assert {label for _, labels in teaching.examples.boxes for label in labels} - {UNSURE} <= {1}
    assert any(len(labels) for _, labels in teaching.examples.boxes)


def as_foreign(model, folded):
    """Frozen and with no record of its site; with its statistics `folded` into the weights, as in the model zoo."""
    config, weights = copy.deepcopy(model.config), dict(model.weights)
    config["MODEL"]["RESNETS"]["NORM"] = "FrozenBN"
    for layer in [name.removesuffix("running_mean") for name in weights if folded and "running_mean" in name]:
        scale = weights[f"{layer}weight"] = weights[f"{layer}weight"] / np.sqrt(weights[f"{layer}running_var"] + 1e-5)
        weights[f"{layer}bias"] = weights[f"{layer}bias"] - scale * weights[f"{layer}running_mean"]
        weights[f"{layer}running_mean"], weights[f"{layer}running_var"] = 0 * scale, 0 * scale + 1
    return replace(model, config=config, weights=weights, site=None)


@pytest.mark.parametrize(("folded", "correction"), [(False, "AdaBN"), (True, "contrast")])
def test_a_frozen_detector_is_corrected_in_fog(folded, correction, world, tmp_path):
    model = as_foreign(irg_sfod.load(world / "model"), folded)
    options = Options(settings={"teaching": {"epochs": 0}, "survey": 48, "contrast": folded})
    assert irg_sfod.adapt(model, world / "fog", tmp_path / "out", options=options).chosen == correction
    before, after = (irg_sfod.evaluate(one, world / "test").headline for one in (model, tmp_path / "out"))
    assert after > before + 5


def test_small_objects_get_a_finer_pyramid_and_are_learnt_on_crops(tmp_path):
    images, boxes = np.zeros((2, 400, 500, 3), np.uint8), np.array([[100, 100, 112, 112], [300, 50, 330, 80]])
    data = labelled_images((images, [{"boxes": boxes, "labels": [0, 1]}] * 2), ())
    detector = new_detector(data, Training(), torch.device("cpu"))
    anchors, scale = np.ravel(detector.config.MODEL.ANCHOR_GENERATOR.SIZES), detector.scale((500, 400))
    assert detector.config.MODEL.ROI_HEADS.IN_FEATURES == ["p2"]
    assert anchors[[0, -1]] == pytest.approx([12 * scale, 30 * scale], abs=0.1)
    torch.manual_seed(0)
    batch = Examples.of(detector, data, Views()).batch([0, 1] * 4)
    assert {one.view.pixels.shape for one in batch} == {(3, 192, 192)}
    assert sum(len(one.targets[1]) > 0 for one in batch) > len(batch) / 2
    with_a_pole = np.vstack([boxes] * 20 + [[0, 0, 20, 390]])
    assert crop_side(with_a_pole, np.arange(41) // 40, 400 * 500) is None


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
    settings = RECIPES["default"].teaching.model_copy(update={"epochs": 1, "steps": 2, "batch": 1, "graph": Graph()})
    losses, calls = SelfTraining.step_losses, []

    def interrupted_once(*arguments):
        calls.append(None)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return losses(*arguments)

    def teach(checkpoint_seconds):
        trainer = Trainer.start(Options(), "resume")
        trainer.checkpoint_seconds = checkpoint_seconds
        (teaching := SelfTraining(detector, settings)).fit(files, trainer)
        return copy.deepcopy(teaching.teacher.network.state_dict())

    monkeypatch.setattr(SelfTraining, "step_losses", interrupted_once)
    whole = teach(1000)
    with pytest.raises(KeyboardInterrupt):
        teach(0)
    torch.testing.assert_close(teach(1000), whole)
    assert len(calls) == 5
