"""The verbs and the verdict, on the smallest method that there can be."""

import json
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from da_core import Arguments, Candidate, Check, InputError, Method, argument
from da_core.data.images import open_image
from da_core.data.samples import read_labelled, read_unlabelled
from da_core.report import about, read_report
from da_core.storage.outputs import claimed
from da_core.verdict import decide

Y = np.arange(60) % 2
X = 4.0 * Y[:, None] + np.random.default_rng(0).normal(0, 0.3, (60, 3))


def test_arrays_and_tensors_give_what_files_give(tool, tmp_path):
    np.savez(tmp_path / "source.npz", x=X, y=Y)
    np.savez(tmp_path / "target.npz", x=X + 4)
    assert tool.main(["adapt", *(str(tmp_path / name) for name in ("source.npz", "target.npz", "model"))]) == 0
    report = tool.adapt((torch.tensor(X), torch.tensor(Y)), X + 4)
    assert (report.verdict, report.chosen) == ("adapted", "recentring")
    in_memory, on_disk = tool.predict(report.predictor, X + 4), tool.predict(tmp_path / "model", X + 4)
    np.testing.assert_allclose(in_memory.scores, on_disk.scores, atol=1e-5)
    assert tool.evaluate(tmp_path / "model", (X + 4, Y)).headline == 100
    assert tool.evaluate(tmp_path / "model/source", (X + 4, Y)).headline == 50


def test_a_failed_check_leaves_the_source_model_and_says_why(tool, tmp_path):
    report = tool.adapt((X, Y), X + 4, tmp_path / "model", least=9)
    assert str(report) == "unchanged: Not applied: recentring. Its shift should be at least 9."
    np.testing.assert_array_equal(tool.load(tmp_path / "model").means, tool.train((X, Y)).means)
    assert read_report(tmp_path / "model").checks == report.checks
    assert json.loads((tmp_path / "model/report.json").read_text())["about"]["target"] == "(in memory)"
    assert "&lt;b&gt;between" in (tmp_path / "model/report.html").read_text()


@pytest.mark.parametrize(
    ("values", "falls_back", "chosen"),
    [
        ([1, 1], True, 2),
        ([1, 0], True, 1),
        ([0, 1], True, 2),
        ([0, np.nan], True, 0),
        ([0, 0], False, 2),
        ([], True, 0),
    ],
)
def test_the_last_candidate_that_passes_is_chosen(values, falls_back, chosen):
    candidates = [Candidate(str(n), n, "", [Check("c", "", value, at_least=1)]) for n, value in enumerate(values, 1)]
    model, verdict = decide(0, candidates, falls_back)
    assert (model, verdict.verdict) == (chosen, "adapted" if chosen else "unchanged")


def test_a_methods_own_options_belong_to_their_verbs(tool, capsys):
    assert tool.main(["adapt", "--help"]) == 0
    assert all(map(capsys.readouterr().out.__contains__, ["--least", "Rows from elsewhere."]))
    assert tool.main(["train", "a", "b", "--least", "1"]) == 2
    with pytest.raises(TypeError, match="least"):
        tool.train((X, Y), least=1)


def test_an_output_that_another_command_is_writing_is_refused(tool, tmp_path):
    with claimed(tmp_path / "model"), pytest.raises(InputError, match="another command"):
        tool.train((X, Y), tmp_path / "model")
    tool.train((X, Y), tmp_path / "model")
    assert [entry.name for entry in tmp_path.iterdir()] == ["model"]


def test_images_in_memory_keep_their_pixels_and_leave_no_file():
    pixels = np.random.default_rng(0).integers(0, 256, (2, 5, 7, 3), np.uint8)
    for given in (pixels, list(pixels), torch.tensor(pixels).permute(0, 3, 1, 2) / 255):
        data = read_unlabelled(given)
        np.testing.assert_array_equal([open_image(file) for file in data.items], pixels)
        folder = data.items[0].parent
        del data
        assert not folder.exists()


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (X, "no labels"),
        ((X, Y[:3]), "one each"),
        ((X[:0], Y[:0]), "no samples"),
        ((-np.ones((2, 3, 8, 8)), Y[:2]), "0 to 1"),
    ],
)
def test_bad_data_in_memory_is_named(given, cause):
    with pytest.raises(InputError, match=cause):
        read_labelled(given)


def test_a_report_repeats_an_address_without_its_secrets():
    @dataclass(frozen=True, kw_only=True)
    class Own(Arguments):
        grader: str | None = argument("predict", "")

    address = "https://me:secret@host/model?key=secret"
    method = SimpleNamespace(arguments=Own(grader=address), task=None, exported="")
    assert Method.repeated.fget(method)["options"] == "--grader=https://host/model"
    assert about("tool", None, model=address)["model"] == "https://host/model"
