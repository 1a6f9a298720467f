"""Promises that hold for every registered method. A method without a case here fails."""

import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
from da_bench.methods import RIVALS, load_method, method_names, package_of
from da_core import InputError, Options

METHODS = [name for name in method_names() if package_of(name) != RIVALS]


@dataclass
class Case:
    """Tiny data. `targets` hold the same inputs: with true labels, with permuted labels, and with none."""

    source: Path
    targets: list[Path]
    settings: dict = field(default_factory=dict)
    recipes: dict = field(default_factory=lambda: {"default": {}})


def class_folder_targets(target):
    """Class folders leak through the order of their files too, so the copies change that."""
    files = sorted(target.glob("*/*"))
    folders = np.random.default_rng(0).permutation([file.parent.name for file in files])
    permuted, removed = target.with_name("permuted"), target.with_name("removed")
    for file, folder in zip(files, folders, strict=True):
        for home in (permuted / folder, removed):
            home.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, home)
    return [target, permuted, removed]


def label_file_targets(target, pattern):
    """For layouts with one label file a sample, which `pattern` finds."""
    permuted, removed = (shutil.copytree(target, target.with_name(name)) for name in ("permuted", "removed"))
    labels = [file.relative_to(target) for file in sorted(target.glob(pattern))]
    assert len(labels) > 1
    for name, other in zip(labels, [*labels[1:], labels[0]], strict=True):
        shutil.copy(target / other, permuted / name)
        (removed / name).unlink()
    return [target, permuted, removed]


def fomo_shift_case(folder, request):
    from fomo_shift.synthetic import SECOND_SITE, Acquisition, write_tiles

    source = write_tiles(folder / "source", 48, Acquisition(), 0, 32)
    targets = class_folder_targets(write_tiles(folder / "target", 48, SECOND_SITE, 1, 32))
    settings = {"encoder": {"name": str(request.getfixturevalue("tiny_encoder")), "size": 32}}
    return Case(source, targets, settings, {"default": {}, "paper": {"adapter": {"steps": 5, "batch": 8}}})


def noisy_unida_case(folder, request):
    case = fomo_shift_case(folder, request)
    case.recipes["paper"] = {"divergence": {"steps": 2, "warm_up": 0, "batch": 4}}
    return case


def olva_case(folder, request):
    from olva.synthetic import MODALITIES, write_scans

    source = write_scans(folder / "source", 2, MODALITIES["mr"], 0)
    targets = label_file_targets(write_scans(folder / "target", 2, MODALITIES["ct"], 1), "labels/*")
    brief = {"steps": 1, "batch": 2}
    settings = {"slicing": {"size": 64}, "source": brief, "adaptation": brief}
    return Case(source, targets, settings, {"default": {}, "paper": {}})


def irg_sfod_case(folder, request):
    from irg_sfod.synthetic import write_domain

    source, target = write_domain(folder / "source", 16, fog=False), write_domain(folder / "target", 16, fog=True)
    settings = {"training": {"size": 48, "steps": 2}, "teaching": {"epochs": 1, "steps": 2}, "fall_back": False}
    return Case(source, label_file_targets(target, "Annotations/*.xml"), settings)


def gues_case(folder, request):
    case = fomo_shift_case(folder, request)
    case.recipes["paper"] = {"generator": {"size": 32, "width": 2}, "batch": 16}
    return case


CASES = {
    "fomo-shift": fomo_shift_case,
    "gues": gues_case,
    "irg-sfod": irg_sfod_case,
    "noisy-unida": noisy_unida_case,
    "olva": olva_case,
}


@pytest.fixture(scope="module", params=METHODS)
def prepared(request, tmp_path_factory):
    """A method, its case, and what its `adapt` starts from."""
    folder, method = tmp_path_factory.mktemp(request.param), load_method(request.param)
    case = CASES[request.param](folder, request)
    if not method.SOURCE_FREE:
        return method, case, case.source
    method.train(case.source, folder / "model", options=Options(settings=case.settings))
    return method, case, folder / "model"


def test_target_labels_change_no_weight_and_no_verdict(prepared, tmp_path):
    method, case, start = prepared
    for recipe, settings in case.recipes.items():
        results = set()
        for index, target in enumerate(case.targets):
            out = tmp_path / f"{recipe}-{index}"
            report = method.adapt(start, target, out, options=Options(recipe=recipe, settings=case.settings | settings))
            results.add((report.verdict, report.reason, (out / "weights.safetensors").read_bytes()))
        assert len(results) == 1, recipe


@pytest.mark.parametrize("name", ["fomo-shift", "noisy-unida"])
def test_nor_do_the_labels_in_an_embedding_file(name, tmp_path):
    random, y, results = np.random.default_rng(0), np.arange(90) % 3, set()
    source, target = 2 * random.normal(size=(3, 20))[y] + random.normal(size=(2, 90, 20))
    np.savez(tmp_path / "source.npz", x=source, y=y)
    for index, labels in enumerate(({"y": y}, {"y": random.permutation(y)}, {})):
        np.savez(tmp_path / "target.npz", x=target + 2, **labels)
        report = load_method(name).adapt(tmp_path / "source.npz", tmp_path / "target.npz", out := tmp_path / str(index))
        results.add((report.verdict, (out / "weights.safetensors").read_bytes()))
    assert [verdict for verdict, _ in results] == ["adapted"]


def test_an_empty_target_is_named_and_leaves_nothing(prepared, tmp_path):
    method, case, start = prepared
    (empty := tmp_path / "nothing-here").mkdir()
    with pytest.raises(InputError, match="nothing-here"):
        method.adapt(start, empty, tmp_path / "out", options=Options(settings=case.settings))
    assert list(tmp_path.iterdir()) == [empty]


def test_a_folder_that_is_not_a_model_is_never_replaced(prepared, tmp_path):
    method, case, start = prepared
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(InputError, match="not a model folder"):
        method.adapt(start, case.targets[0], tmp_path, options=Options(settings=case.settings, overwrite=True))
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("command", [*METHODS, "da-bench"])
def test_a_usage_error_ends_with_status_2_and_loads_no_heavy_library(command):
    program = shutil.which(command, path=Path(sys.executable).parent)
    ended = subprocess.run([sys.executable, "-X", "importtime", program, "nonsense"], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in ended.stderr.splitlines()}
    assert ended.returncode == 2
    assert "cyclopts" in imported
    assert not imported & {"torch", "sklearn", "scipy", "mlflow", "matplotlib", "pandas"}
