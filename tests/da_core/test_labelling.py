"""`pick`, `verify` and `adapt --labels`, on synthetic rows whose true gain is known."""

import csv
import html
import re
import shlex
from dataclasses import dataclass

import numpy as np
import openpyxl
import pytest
from da_core import InputError, Options
from da_core.data import Unlabelled
from da_core.labelling.quadrature import mean_of_the_rest
from da_core.labelling.sheets import IdIndex
from scipy import stats

CLASSES = np.array(["Cat", "dog", "007"])


def rows(count, seed, shift=0.0, shares=(1 / 3,) * 3):
    random = np.random.default_rng(seed)
    y = random.choice(3, count, p=shares)
    return 2.2 * np.eye(3, 6)[y] + random.normal(size=(count, 6)) + shift * np.eye(6)[0], CLASSES[y]


@dataclass
class Site:
    model: object
    x: np.ndarray
    y: np.ndarray
    gain: float


def site(tool, out=None, **change):
    x, y = rows(900, 1, **change)
    report = tool.adapt(rows(300, 0), x, out, least=0.1)
    after, before = (tool.evaluate(model, (x, y)).headline for model in (report.predictor, tool.train(rows(300, 0))))
    return Site(out or report.predictor, x, y, after - before)


@pytest.fixture(scope="module")
def helped(tool, tmp_path_factory):
    return site(tool, tmp_path_factory.mktemp("helped") / "model", shift=2.5)


@pytest.fixture(scope="module")
def harmed(tool, tmp_path_factory):
    """Recentring mistakes a new class mix for a shift."""
    return site(tool, tmp_path_factory.mktemp("harmed") / "model", shares=(0.9, 0.05, 0.05))


def filled(sheet, y):
    with sheet.open() as file:
        table = [row | {"label": y[int(row["id"])]} for row in csv.DictReader(file)]
    return rewritten(sheet, table)


def rewritten(sheet, table):
    with sheet.open("w", newline="") as file:
        writer = csv.DictWriter(file, table[0])
        writer.writeheader()
        writer.writerows(table)
    return table


def labels_for(ids, y):
    return {name: y[int(name)] for name in ids}


def test_the_sheet_is_blind_and_holds_only_cases_on_which_the_models_differ(tool, helped, tmp_path):
    ids = tool.pick(helped.model, helped.x, tmp_path / "s.csv")
    after, before = (tool.predict(model, helped.x).labels for model in (helped.model, helped.model / "source"))
    assert len(set(ids)) == 50
    assert all(after[int(name)] != before[int(name)] for name in ids)
    header, *lines = (tmp_path / "s.csv").read_text().splitlines()
    assert header.startswith("id,label,")
    assert len({line.partition(",")[2].partition(" on ")[0] for line in lines}) == 1


@pytest.mark.parametrize(("name", "decision"), [("helped", "better"), ("harmed", "worse")])
def test_intervals_hold_the_true_gain_after_one_round_and_after_two(tool, request, name, decision):
    at, found = request.getfixturevalue(name), []
    for seed in range(8):
        first = labels_for(tool.pick(at.model, at.x, count=25, options=Options(seed=seed)), at.y)
        second = labels_for(tool.pick(at.model, at.x, count=25, labels=first), at.y)
        assert not set(first) & set(second)
        found += [tool.verify(at.model, at.x, labels=labels) for labels in (first, [first, second])]
    assert sum(one.gain_low <= at.gain <= one.gain_high for one in found) >= 15
    assert {one.decision for one in found[1::2]} == {decision}
    widths = np.array([one.gain_high - one.gain_low for one in found])
    assert widths[1::2].mean() < 0.85 * widths[::2].mean()


def test_all_labels_give_the_exact_gain_and_score(tool, harmed):
    found = tool.verify(harmed.model, harmed.x, labels=(harmed.x[::-1], harmed.y[::-1]))
    assert (found.gain_low, found.gain_high) == pytest.approx((harmed.gain,) * 2)
    assert found.score == pytest.approx((tool.evaluate(harmed.model, (harmed.x, harmed.y)).headline,) * 3)
    assert list(found.worse_classes) == ["Cat"]


def test_random_labels_are_called_so_and_tell_the_score(tool, helped):
    found = tool.verify(helped.model, helped.x, labels=labels_for(range(120), helped.y))
    assert found.gain_low < helped.gain < found.gain_high
    assert found.score[1] < tool.evaluate(helped.model, (helped.x, helped.y)).headline < found.score[2]
    assert "random sample" in str(found)


def test_a_few_labels_decide_nothing_and_ask_for_more(tool, helped):
    found = tool.verify(helped.model, helped.x, labels=labels_for(tool.pick(helped.model, helped.x, count=2), helped.y))
    assert found.decision == "undecided"
    assert found.more_labels > 0


def test_with_no_structure_the_interval_is_students():
    y = np.random.default_rng(0).choice([-1.0, 0, 1], 200, p=[0.2, 0.3, 0.5])
    mean, margin = mean_of_the_rest(np.eye(1000), np.arange(1000), y)
    expected = stats.t.ppf(0.975, 199) * y.std(ddof=1) * np.sqrt(1 / 200 + 1 / 800)
    assert mean == pytest.approx(y.mean(), rel=0.01)
    assert expected < margin < 1.05 * expected


def test_many_cases_of_few_patients_count_as_few():
    groups = np.arange(1000) // 20
    y = np.repeat([1.0, 1, 1, -1, 1], 20)
    assert mean_of_the_rest(np.eye(1000), groups, y)[1] > 3 * mean_of_the_rest(np.eye(1000), np.arange(1000), y)[1]


def test_a_sheet_as_a_spreadsheet_returns_it(tool, helped, tmp_path):
    tool.pick(helped.model, helped.x, sheet := tmp_path / "s.csv")
    table = filled(sheet, helped.y)
    rewritten(sheet, table[:40])
    book = openpyxl.Workbook()
    book.active.append(["Note", "Picked for", "ID", "Label"])
    for at, row in reversed(list(enumerate(table))):
        label = 7 if row["label"] == "007" else f" {row['label'].upper()}"
        book.active.append(["", row["picked_for"], float(row["id"]), label if at < 40 else None])
    book.save(tmp_path / "s.xlsx")
    assert tool.verify(helped.model, helped.x, labels=tmp_path / "s.xlsx") == tool.verify(
        helped.model, helped.x, labels=sheet
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,label\n1,dog\n5000,dog\n", "row 3: .* no sample '5000'"),
        ("id,label\n1,dog\n2,dgo\n", "row 3: there is no class 'dgo'"),
        ("id,label\n1,dog\n1,Cat\n", "row 3: .*row 2"),
        ("id,label\n1,\n", "no label yet"),
        ("id,label,score_Cat,score_dog\n1,dog,0,1\n", "predictions"),
    ],
)
def test_a_doubtful_sheet_names_its_row(tool, helped, tmp_path, text, cause):
    (tmp_path / "s.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        tool.verify(helped.model, helped.x, labels=tmp_path / "s.csv")


def test_ids_are_found_as_tools_change_them():
    index = IdIndex(Unlabelled(None, ["a/007.png", "a/x.png", "b/x.png", "c/Scan.nii.gz"], None))
    assert [index.row(name, "") for name in ("7", "A\\x.PNG", "images/b/x.jpg", "scan.nii")] == [0, 1, 2, 3]
    with pytest.raises(InputError, match=r"fits a/x\.png and b/x\.png"):
        index.row("x.png", "")


def test_a_harm_is_undone_in_one_command(tool, harmed, tmp_path):
    tool.verify(
        harmed.model, harmed.x, labels=labels_for(tool.pick(harmed.model, harmed.x), harmed.y), out=tmp_path / "m"
    )
    np.testing.assert_array_equal(tool.load(tmp_path / "m").means, tool.train(rows(300, 0)).means)
    assert 'class="refuted"' in (tmp_path / "m/report.html").read_text()


def test_the_reports_commands_lead_to_a_confirmed_gain(tool, helped, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("new site.npy", helped.x)
    tool.adapt(rows(300, 0), "new site.npy", "model")
    page = (tmp_path / "model/report.html").read_text()
    assert 'class="unverified"' in page
    pick, verify = (shlex.split(html.unescape(line))[1:] for line in re.findall("<pre>(.*)</pre>", page))
    assert tool.main(pick) == 0
    filled(tmp_path / "cases.csv", helped.y)
    assert tool.main(verify) == 0
    assert 'class="confirmed"' in (tmp_path / "model-verified/report.html").read_text()
    assert (tmp_path / "model-verified/adaptation.html").read_text() == page
    assert tool.verify("model-verified", "new site.npy", labels="cases.csv").decision == "better"


def test_another_tools_predictions_can_be_the_rival(tool, helped, tmp_path):
    (tmp_path / "theirs.csv").write_text(
        "id,label\n" + "".join(f"{row},{y.lower()}\n" for row, y in enumerate(helped.y))
    )
    ids = tool.pick(helped.model, helped.x, against=tmp_path / "theirs.csv")
    found = tool.verify(helped.model, helped.x, labels=labels_for(ids, helped.y), against=tmp_path / "theirs.csv")
    assert (
        found.gain_low <= tool.evaluate(helped.model, (helped.x, helped.y)).headline - 100 + 1e-9 < found.gain_high < 0
    )


def test_cases_picked_for_another_pair_of_models_stand_for_no_others(tool, helped, tmp_path):
    tool.pick(helped.model, helped.x, sheet := tmp_path / "s.csv")
    filled(sheet, helped.y)
    found = tool.verify(helped.model, helped.x, labels=sheet, against=tool.train(rows(9, 5)))
    assert found.decision == "undecided"
    assert "stand for no others" in str(found)


def test_labels_teach_and_then_never_verify(tool, harmed, tmp_path):
    labels = labels_for(tool.pick(harmed.model, harmed.x, purpose="learn"), harmed.y)
    tool.adapt(rows(300, 0), harmed.x, tmp_path / "taught", labels=labels, least=0.1)
    fresh = rows(900, 7, shares=(0.9, 0.05, 0.05))
    assert tool.evaluate(tmp_path / "taught", fresh).headline > tool.evaluate(harmed.model, fresh).headline + 10
    reordered = {str(len(harmed.x) - 1 - int(name)): label for name, label in labels.items()}
    with pytest.raises(InputError, match="learned from these labels"):
        tool.verify(tmp_path / "taught", harmed.x[::-1], labels=reordered)
    assert not set(tool.pick(tmp_path / "taught", harmed.x)) & set(labels)


def test_predict_names_strangers_and_is_quiet_at_either_site(tool, helped, tmp_path, caplog):
    for seed in range(20):
        tool.predict(helped.model, rows([1, 10, 500][seed % 3], 10 + seed, shift=2.5 * (seed % 2))[0])
    assert not [record for record in caplog.records if "unlike" in record.message]
    x = rows(200, 2, shift=2.5)[0]
    x[[5, 17], 4:] += 12
    tool.predict(helped.model, x, unfamiliar=tmp_path / "odd.csv")
    assert sorted((tmp_path / "odd.csv").read_text().split()) == ["17", "5", "id"]
    assert "2 of 200 samples are unlike" in caplog.text


@pytest.mark.parametrize("purpose", ["verify", "learn"])
def test_a_sheet_is_refused_for_other_data_with_the_same_ids(tool, helped, tmp_path, purpose):
    tool.pick(helped.model, helped.x, sheet := tmp_path / "s.csv", purpose=purpose)
    filled(sheet, helped.y)
    with pytest.raises(InputError, match="picked from other data"):
        tool.adapt(rows(300, 0), helped.x[::-1], labels=sheet)
    with pytest.raises(InputError, match="holds labels"):
        tool.pick(helped.model, helped.x, sheet, options=Options(overwrite=True))


def test_no_output_lands_on_a_model_that_is_being_compared(tool, helped, tmp_path):
    labels, again = labels_for(range(9), helped.y), Options(overwrite=True)
    with pytest.raises(InputError, match="replace the input"):
        tool.verify(helped.model, helped.x, labels=labels, out=helped.model, options=again)
    with pytest.raises(InputError, match="part of the model"):
        tool.train(rows(30, 3), helped.model / "source", options=again)


def test_a_rival_that_wins_keeps_its_record_and_its_source(tool, helped, tmp_path):
    labels, out = labels_for(range(200), helped.y), tmp_path / "out"
    assert tool.verify(helped.model / "source", helped.x, labels=labels, against=helped.model, out=out).gain < 0
    assert tool.verify(out, helped.x, labels=labels).decision == "better"
    (theirs := tmp_path / "p.csv").write_text("id,label\n" + "".join(f"{n},{y}\n" for n, y in enumerate(helped.y)))
    for _ in range(2):
        tool.verify(helped.model, helped.x, labels=labels, against=theirs, out=out, options=Options(overwrite=True))
        assert {file.name for file in out.iterdir()} == {"report.json", "report.html", "adaptation.html"}


def test_a_model_that_is_loaded_and_saved_can_still_be_verified(tool, helped, tmp_path):
    tool.save(tool.load(helped.model), tmp_path / "copy")
    assert tool.verify(tmp_path / "copy", helped.x, labels=labels_for(range(200), helped.y)).decision == "better"
