import pandas as pd
import pytest
from da_core import InputError
from da_core.data.samples import read_labelled, read_unlabelled
from da_core.data.tables import text_rows, write_csv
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
        ("image,grade\né b,1\n".encode("cp1252"), "UTF-8"),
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


def test_formulas_are_written_as_text_and_read_back(tmp_path):
    cells = ["=1+1", "@cmd", "-ve", "-1", "+", "plain"]
    write_csv(tmp_path / "t.csv", cells, [])
    assert (tmp_path / "t.csv").read_text() == "'=1+1,'@cmd,'-ve,-1,+,plain\n"
    assert list(text_rows(tmp_path / "t.csv", ",")) == [cells]
