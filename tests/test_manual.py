"""The manual's own examples run as written, its reference is current, and its links lead somewhere."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import fomo_shift.commands
import numpy as np
import pytest
from da_core.models.encoder import Encoder
from fomo_shift.recipes import RECIPES

DOCS = Path(__file__).parents[1] / "docs"


def blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", (DOCS / page).read_text("utf-8"), re.S)


def test_the_tutorial_ends_in_a_confirmed_gain(tmp_path, monkeypatch, tiny_encoder, capsys):
    monkeypatch.chdir(tmp_path)
    offline = RECIPES["default"].model_copy(update={"encoder": Encoder(name=str(tiny_encoder), size=64)})
    monkeypatch.setitem(RECIPES, "default", offline)
    for language, code in blocks("tutorial.md")[1:]:
        if language == "python":
            exec(code, {})
        for line in code.splitlines() if language == "sh" else ():
            assert fomo_shift.commands.workflow.main(shlex.split(line)[1:]) == 0, line
    assert capsys.readouterr().out.splitlines()[-1].startswith("better")
    assert 'class="confirmed"' in Path("verified/report.html").read_text()
    assert len(Path("predictions.csv").read_text().splitlines()) == 1 + 300


def test_a_method_of_under_forty_lines_has_every_verb(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = dict(blocks("adding-a-method.md"))["python"]
    assert len(code.splitlines()) < 40
    Path("recentre.py").write_text(code)
    workflow, y = runpy.run_path("recentre.py")["workflow"], np.arange(100) % 2
    x = 3 * y[:, None] + np.random.default_rng(0).normal(size=(100, 5))
    np.savez("old.npz", x=x, y=y), np.savez("new.npz", x=x + 3)
    assert workflow.main(["adapt", "--source", "old.npz", "--target", "new.npz", "--out", "model"]) == 0
    labels = {name: y[int(name)] for name in workflow.pick("model", "new.npz", count=20)}
    assert workflow.verify("model", "new.npz", labels=labels).decision == "better"


@pytest.mark.skipif(sys.version_info < (3, 13), reason="older compilers keep a docstring's indentation")
def test_the_api_reference_is_current():
    assert runpy.run_path(DOCS / "api.py")["page"]() == (DOCS / "api.md").read_text("utf-8")


def headings(page):
    return re.findall(r"^#+ (.+)", re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.S), re.M)


def test_each_packages_page_has_the_same_headings():
    pages = [DOCS / f"{package.name}.md" for package in DOCS.parent.glob("packages/*") if package.name != "da-core"]
    assert len({tuple(re.findall(r"^## .+", page.read_text("utf-8"), re.M)) for page in pages}) == 1


def test_links_lead_somewhere():
    broken = []
    for page in [*DOCS.glob("*.md"), *DOCS.parent.glob("*.md"), *DOCS.parent.glob("[pb]*/**/README.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            anchors = (
                (re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings(target))
                if anchor and target.exists()
                else ()
            )
            if not target.exists() or (anchor and anchor not in anchors):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken
