"""Exported files, used as the manual says."""

import json

import gues
import numpy as np
import onnxruntime
import pytest
from da_core.data.images import open_image
from gues import Gues, InputError, Options
from gues.default.regrading import Regrader
from gues.synthetic import Camera, write_fundi


def bright(images):
    severity = np.minimum((images[:, 10:, 10:, 1] > 130).mean((1, 2)) * 150, 4)
    scores = np.exp(-((severity[:, None] - np.arange(5)) ** 2))
    return scores / scores.sum(1, keepdims=True)


def bare(images):
    return bright(images).argmax(1)


@pytest.mark.parametrize(("answers", "taught"), [("probabilities", False), ("probabilities", True), ("grades", True)])
def test_the_file_and_the_grader_answer_as_predict_does(eyes, noisy_grader, tmp_path, answers, taught):
    grader, images = (bare, eyes[0][:, ::2, ::2]) if answers == "grades" else (noisy_grader, eyes[0])
    grades = eyes[1]
    report = gues.adapt(grader, images[:40], labels=dict(enumerate(grades[:30].tolist())) if taught else None)
    assert report.predictor.regrader.taught if taught else report.predictor.regrader.blend.weight
    gues.export(report.predictor, tmp_path / "m.onnx", check=images[40:44])

    session, new = onnxruntime.InferenceSession(tmp_path / "m.onnx"), images[50:60]
    answers = np.stack([grader(view) for view in (new, new[:, :, ::-1], new[:, ::-1])], axis=1)
    answers = np.eye(5)[answers] if grader is bare else answers
    (scores,) = session.run(None, {"images": new, "answers": answers.astype(np.float32)})
    assert np.allclose(scores, gues.predict(report.predictor, new).scores, atol=0.01)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == list("01234")


def test_a_file_that_differs_or_adds_nothing_is_not_written(eyes, tmp_path, monkeypatch):
    stream = Gues(bright)
    with pytest.raises(InputError, match="nothing to export"):
        gues.export(stream.stream, tmp_path / "m.onnx")
    stream.step(eyes[0][:32])
    monkeypatch.setattr(Regrader, "__call__", lambda self, images, learn: (np.full((len(images), 5), 0.2), None))
    with pytest.raises(InputError, match="answers unlike `predict`"):
        gues.export(stream.stream, tmp_path / "m.onnx")
    assert not (tmp_path / "m.onnx").exists()


def test_the_papers_generator_goes_before_the_grader(eyes, tmp_path):
    options = Options(recipe="paper", settings={"size": 48, "generator": {"size": 32, "width": 2}})
    stream, images = Gues(bright, options), eyes[0][:4, :192:4, :192:4]
    stream.step(images)
    gues.export(stream.stream, tmp_path / "m.onnx")
    (edited,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"images": images})
    assert np.abs(edited.astype(int) - stream.stream.editor(images, False)).max() <= 1


def test_a_trained_grader_goes_inside(tmp_path, tiny_encoder):
    eyes = write_fundi(tmp_path / "eyes", 35, Camera())
    options = Options(settings={"encoder": {"name": str(tiny_encoder), "size": 32}})
    gues.train(eyes, tmp_path / "grader", options=options)
    assert gues.adapt(tmp_path / "grader", eyes, tmp_path / "model", labels=eyes / "labels.csv").verdict == "adapted"
    gues.export(tmp_path / "model", tmp_path / "m.onnx")
    files = sorted((eyes / "images").iterdir())
    images = np.stack([np.asarray(open_image(file)) for file in files])
    (scores,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"images": images})
    assert np.mean(scores.argmax(1) == gues.predict(tmp_path / "model", images).positions) > 0.9
