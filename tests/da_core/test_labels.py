import openpyxl
import pandas as pd
import pytest
from da_core import InputError
from da_core.data.samples import read_labelled, read_unlabelled
from da_core.data.splits import TESTING, TRAINING
from da_core.data.tables import Table, write_csv, write_table
from da_core.errors import NoLabelsError

CLEAN = {"images/000123.jpg": "2", "images/1e5.JPG": "0", "images/é b.png": "10"}


@pytest.fixture
def folder(tmp_path):
    for name in [*CLEAN, "images/ungraded.jpg", "images/._000123.jpg", "__MACOSX/images/000123.jpg", ".DS_Store"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    return tmp_path


def labels_of(path):
    data = read_labelled(path)
    return {name: data.classes[label] for name, label in zip(data.inputs.ids, data.labels, strict=True)}


@pytest.mark.parametrize(
    "text",
    [
        "image,grade\n000123.jpg,2\n1e5.JPG,0\né b.png,10\n",
        "\ufeff Image ID ;GRADE\r\n000123;2,0\r\n\r\n;\r\n1e5;0\r\né b;10\r\nungraded;\r\n",
        "Grades, May 2026\n\nid\tlabel\n000123\t2.0\n1e5.jpg\t0\ne\u0301 b\t10\nungraded\tNA\n",
        'file, label, note\nimages\\000123.jpg, 2, "a, b"\n./images/1e5.JPG, 0,\né b.png, 10\n000123, 2\n',
        "file,label\n000123,2e+00\n1e5,0E+0\né b,1.0e+01\nungraded,#VALUE!\n",
        "000123.jpg,2.00E+00\n1e5.JPG,０\né b.png,10",
        "images/000123.jpg 2\nimages/1e5.JPG 0\nimages/é b.png 10\n",
    ],
)
def test_tables_as_people_save_them_read_as_the_clean_one(folder, text):
    (folder / "labels.csv").write_bytes(text.encode())
    assert labels_of(folder) == labels_of(folder / "labels.csv") == CLEAN
    assert read_labelled(folder).classes == ("0", "2", "10")


def test_a_table_of_nothing_but_numbers_can_still_name_images(folder):
    (folder / "t.csv").write_text("id,label,patient,age\n000123,2,1,54\n")
    assert labels_of(folder / "t.csv") == {"images/000123.jpg": "2"}


def test_a_workbook_with_patients(folder):
    table = {"image": ["000123", "1e5", "é b", "ungraded"], "grade": [2.0, 0.0, 10.0, "#N/A"], "Patient": [7, 7, 8, 9]}
    with pd.ExcelWriter(folder / "labels.xlsx") as book:
        pd.DataFrame(["Graded in May"]).to_excel(book, sheet_name="About")
        pd.DataFrame(table).to_excel(book, sheet_name="Grades", index=False)
    assert labels_of(folder) == CLEAN
    assert list(read_labelled(folder).groups) == ["7", "7", "8"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"image,grade\nmissing.jpg,1\n", "line 2: no file 'missing.jpg'"),
        (b"image,grade\n000123,1\n000123.jpg,2\n", "lines 2 and 3"),
        (b"image,grade,diagnosis\n000123,1,2\n", "grade and diagnosis"),
        (b"image,grade\n000123,a,b\n", "line 2: more cells"),
        (b"image,grade\n000123,Mild\n1e5,mild\n", "'Mild' and 'mild'"),
        (b"image,grade\n", "no rows"),
        (b'image,grade\n000123,"1\n1e5,2\n', "a quote opens here"),
        (b"id,label,score_1,score_2\n000123,1,0.9,0.1\n", "predictions"),
        (b"image,grade,gradable\n000123,1,perhaps\n", "gradable or not"),
    ],
)
def test_doubtful_tables_are_refused_with_the_cause(folder, content, cause):
    (folder / "labels.csv").write_bytes(content)
    with pytest.raises(InputError, match=f"labels.csv.*{cause}"):
        read_labelled(folder / "labels.csv")


def test_unlabelled_reading_never_opens_the_table(folder):
    (folder / "labels.csv").write_bytes(b"\xff\xfe not a table")
    assert read_unlabelled(folder).ids == sorted([*CLEAN, "images/ungraded.jpg"])


def test_class_folders(tmp_path):
    for name in ("images/cat/a.jpg", "images/dog/deep/a.jpg"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    (tmp_path / "images/dog/loop").symlink_to(tmp_path)
    assert labels_of(tmp_path) == {"images/cat/a.jpg": "cat", "images/dog/deep/a.jpg": "dog"}
    with pytest.raises(NoLabelsError):
        read_labelled(tmp_path / "images/cat")
    (tmp_path / "images/stray.jpg").touch()
    with pytest.raises(InputError, match=r"stray\.jpg has no label"):
        read_labelled(tmp_path)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_the_encodings_that_excel_saves(folder, encoding):
    (folder / "labels.csv").write_text("ImageID;Label\n000123;légère\né b;sévère\n1e5;#NUM!\n", encoding)
    assert labels_of(folder) == {"images/000123.jpg": "légère", "images/é b.png": "sévère"}


def test_a_short_table_of_signs_is_utf_8(folder):
    (folder / "labels.csv").write_text("file,label\n000123,≥3\n1e5,<3\n", "utf-8")
    assert set(labels_of(folder).values()) == {"≥3", "<3"}


def test_headings_and_splits_in_full_width_letters(folder):
    (folder / "labels.csv").write_text("file,ｌａｂｅｌ,split\n000123,a,ｔｒａｉｎ\n1e5,b,train\né b,c,test\n", "utf-8")
    assert read_labelled(folder, ("train",)).classes == ("a", "b")


def test_patients_splits_and_ungradable_images(folder):
    rows = ["ImageID,PatientID,Grade,Gradable,Split", "000123,7,1,Y,Train", "1e5,7,2,y,train", "é b,8,1,Y,Test"]
    (folder / "labels.csv").write_text("\n".join([*rows, "ungraded,9,1,N,train"]))
    training = read_labelled(folder, TRAINING)
    assert (training.inputs.ids, list(training.groups)) == (["images/000123.jpg", "images/1e5.JPG"], ["7", "7"])
    assert read_labelled(folder, TESTING).inputs.ids == ["images/é b.png"]


def test_formulas_are_written_as_text_and_read_back(tmp_path):
    cells = ["=1+1", "@cmd", "-ve", "-1", "+", "plain", "-A1(2)"]
    write_csv(tmp_path / "t.csv", cells, [])
    assert (tmp_path / "t.csv").read_text() == "'=1+1,'@cmd,-ve,-1,+,plain,'-A1(2)\n"
    assert Table(tmp_path / "t.csv").top(",") == [cells]


def test_a_workbook_holds_text_as_text(tmp_path):
    write_table(tmp_path / "t.xlsx", ["id", "label", "score"], [["007", "=1+1", 0.5]])
    row = openpyxl.load_workbook(tmp_path / "t.xlsx").active[2]
    assert [(cell.value, cell.data_type) for cell in row] == [("007", "s"), ("=1+1", "s"), (0.5, "n")]
