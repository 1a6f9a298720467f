"""The packages' READMEs, run as written on tiny synthetic folders, with short schedules."""

import importlib
import re
import shlex
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def blocks(package, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "packages" / package / "README.md").read_text("utf-8"), re.S)


def run_commands(package):
    """Each line but the one that installs, in the current folder, with `brief.toml` as the settings."""
    main = importlib.import_module(f"{package.replace('-', '_')}.commands").main
    for line in "".join(blocks(package, "sh")).splitlines():
        if (words := shlex.split(line, comments=True)) and words[:3] != ["uv", "pip", "install"]:
            assert words[0] == package
            brief = ["--config", "brief.toml"] if words[1] in ("train", "adapt") else []
            assert main(words[1:] + brief) == 0, line


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(("package", "source"), [("fomo-shift", "old_site"), ("noisy-unida", "labelled")])
def test_classifiers(package, source, tiny_encoder):
    from fomo_shift.synthetic import SECOND_SITE, Acquisition, write_tiles

    write_tiles(Path(source), 24, Acquisition(), 0, 32), write_tiles(Path("new_site"), 24, SECOND_SITE, 1, 32)
    Path("brief.toml").write_text(f"encoder = {{ name = '{tiny_encoder}', size = 32 }}")
    run_commands(package)
    assert len(Path("predictions.csv").read_text().splitlines()) == 1 + 24
    listed = re.findall(r"`(?:model/)?(\w+\.(?:csv|html))`", (ROOT / "packages" / package / "README.md").read_text())
    assert set(listed) <= {file.name for file in Path("model").iterdir()}


def test_fomo_shift_on_arrays(capsys):
    import numpy as np
    from sklearn.linear_model import LogisticRegression

    random, y = np.random.default_rng(0), np.arange(200) % 2
    source, target = 3 * np.eye(20)[y] + random.normal(size=(2, 200, 20))
    given = {"source": source, "target": target + 2, "classifier": LogisticRegression().fit(source, y)}
    exec(blocks("fomo-shift", "python")[0], given)
    assert capsys.readouterr().out.startswith("adapted")


def test_gues(tiny_encoder, monkeypatch, capsys):
    import numpy as np
    from gues.synthetic import CAMERAS, write_fundi

    monkeypatch.syspath_prepend(Path.cwd())
    write_fundi(Path("graded"), 15, CAMERAS["hospital"]), write_fundi(Path("new_site"), 5, CAMERAS["clinic"])
    Path("my_grader.py").write_text("def grade(images):\n    return [2] * len(images)")
    Path("brief.toml").write_text(f"encoder = {{ name = '{tiny_encoder}', size = 32 }}")
    run_commands("gues")
    assert len(Path("model/predictions.csv").read_text().splitlines()) == 1 + 5
    exec(blocks("gues", "python")[0], {"grade": lambda x: [2, 4], "batches": np.zeros((1, 2, 8, 8, 3), np.uint8)})
    assert capsys.readouterr().out.endswith("[2 4]\n")


def test_olva():
    from olva.synthetic import MODALITIES, write_scans

    write_scans(Path("mr"), 2, MODALITIES["mr"], 0), write_scans(Path("ct"), 1, MODALITIES["ct"], 1)
    Path("brief.toml").write_text("slicing.size = 64\nsource.steps = 1\nadaptation = { steps = 1, rounds = 1 }")
    run_commands("olva")
    assert sorted(file.name for file in Path("masks").iterdir()) == ["phantom000.nii.gz", "plausibility.csv"]


def test_irg_sfod():
    """In the interpreter that has detectron2, since starting it for each command would take most of the time."""
    from irg_sfod import environment, score
    from irg_sfod.synthetic import write_domain

    write_domain(Path("labelled"), 60, fog=False), write_domain(Path("new_site"), 32, fog=True, seed=1)
    Path("brief.toml").write_text("training = { size = 96, steps = 70 }\nteaching = { epochs = 1, steps = 2 }")
    with environment.lent_packages() as variables:
        variables.pop("IRG_SFOD_PYTHON", None)
        subprocess.run([environment.interpreter(), __file__], env=variables, check=True)
    before, after = (score(file, "new_site").metrics["ap50"] for file in ("before.csv", "boxes.csv"))
    assert after > max(before + 10, 50)
    assert len(Path("exported.csv").read_text().splitlines()) > 1
    assert Path("exported.csv").read_text() == Path("mine.csv").read_text()


if __name__ == "__main__":
    import irg_sfod

    irg_sfod.export(ROOT / "tests/fixtures/irg-sfod/model", "own")
    for file in list(Path("own").iterdir()):
        file.rename(file.name)
    run_commands("irg-sfod")
    for model, out in {"model": "before.csv", "mine_adapted": "mine.csv", "for_detectron2": "exported.csv"}.items():
        irg_sfod.predict(model, "new_site", out)
