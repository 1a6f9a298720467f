import pytest
from da_core import InputError
from da_core.data.samples import read_labelled
from da_core.errors import NoLabelsError
from da_core.evaluation.grades import gradable, in_grade_order


def lay_out(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def labels_of(path):
    data = read_labelled(path)
    return {name: data.classes[label] for name, label in zip(data.inputs.ids, data.labels, strict=True)}


@pytest.mark.parametrize(
    "order",
    [
        "-1|0|0.5|2|10",
        "No_DR|Mild|Moderate|Severe|Proliferate_DR",
        "nodr|mild_npdr|moderate_npdr|severe_npdr|pdr",
        "Healthy|Mild DR|Severe non-proliferative diabetic retinopathy|Proliferative",
        "normal|moderate",
        "2_No_DR|0_Mild|1_Moderate",
        "0 - clear|2 - some|10 - a lot",
        "grade 1|Grade_2|grade 10",
        "R0|R1|R3",
    ],
)
def test_grades_come_in_their_true_order(order):
    order = order.split("|")
    assert in_grade_order(sorted(order)) == in_grade_order(order[::-1]) == order


@pytest.mark.parametrize("names", ["cat|dog", "Mild|glaucoma", "normal|healthy", "0|1|Mild", "cd4|th17", "1_a|1_b"])
def test_an_order_is_never_guessed(names):
    assert in_grade_order(names.split("|")) is None


def test_a_competition_folder_is_read_through_its_one_true_table(tmp_path):
    tables = {
        "train.csv": "id_code,diagnosis\n000c1434d8d7,2\n1e5,0\n",
        "test.csv": "id_code\n1e5\n",
        "sample_submission.csv": "id_code,diagnosis\n1e5,0\n",
    }
    images = ["train_images/000c1434d8d7.png", "train_images/1e5.png", "test_images/1e5.png"]
    lay_out(tmp_path, tables | dict.fromkeys(images, ""))
    assert labels_of(tmp_path) == labels_of(tmp_path / "train.csv") == {images[0]: "2", images[1]: "0"}
    (tmp_path / "train.csv").unlink()
    with pytest.raises(InputError, match="splits, not classes"):
        read_labelled(tmp_path)


def test_lists_beside_their_splits(tmp_path, caplog):
    lists = {"train.txt": "a.jpg 0\nb.jpg 5\nc.jpg 4\nd.jpg Ungradeable\n", "valid.txt": "a.jpg 1\n"}
    lay_out(tmp_path, lists | {f"train/{name}.jpg": "" for name in "abcd"} | {"valid/a.jpg": ""})
    assert labels_of(tmp_path / "valid.txt") == {"valid/a.jpg": "1"}
    with pytest.raises(InputError, match=r"train\.txt and valid\.txt"):
        read_labelled(tmp_path)
    data = gradable(read_labelled(tmp_path / "train.txt"), codes=["5"])
    assert (data.inputs.ids, data.classes, list(data.labels)) == (["train/a.jpg", "train/c.jpg"], ("0", "4"), [0, 1])
    assert "left out 2 samples labelled 5 or Ungradeable" in caplog.text


def test_adjudicated_grades_beside_a_list_of_pairs(tmp_path, caplog):
    table = "image_id,adjudicated_dr_grade,adjudicated_dme,adjudicated_gradable\n"
    table += "a_PP.png,1,0,1\nIM1.jpg,3,1,1\nIM2.jpg,,,0\nIM3.jpg,0,0,0\n"
    images = dict.fromkeys(["IMAGES/a_PP.png", "IMAGES/IM1.JPG", "IMAGES/IM2.JPG", "IMAGES/IM3.JPG"], "")
    lay_out(tmp_path, images | {"messidor_data.csv": table, "messidor-2.csv": "left;right \na_PP.png;IM1.JPG\n"})
    assert labels_of(tmp_path) == {"IMAGES/a_PP.png": "1", "IMAGES/IM1.JPG": "3"}
    assert "left out 2 samples" in caplog.text


def test_the_filled_eye_gives_the_grade_and_patients_are_groups(tmp_path):
    table = "patient_id,image_id,image_path,Overall quality,left_eye_DR_Level,right_eye_DR_Level,patient_DR_Level\n"
    table += (
        "1,1_l1,\\set\\1\\1_l1.jpg,0,0,,2\n1,1_r1,\\set\\1\\1_r1.jpg,0,,2,2\n56,56_l3,\\set\\56\\56_l3.jpg,1,,3,3\n"
    )
    images = ["Images/1/1_l1.jpg", "Images/1/1_r1.jpg", "Images/56/56_l3.jpg"]
    lay_out(tmp_path, dict.fromkeys(images, "") | {"set.csv": table})
    assert labels_of(tmp_path) == dict(zip(images, "023", strict=True))
    assert list(read_labelled(tmp_path / "set.csv").groups) == ["1", "1", "56"]
    (tmp_path / "set.csv").write_text(table.replace(",,3,3", ",1,3,3"))
    with pytest.raises(InputError, match="line 4: grades both eyes"):
        read_labelled(tmp_path / "set.csv")


def test_a_read_me_is_not_a_label_table(tmp_path):
    lay_out(tmp_path, {"a.png": "", "README.txt": "Scans of May\n"})
    with pytest.raises(NoLabelsError):
        read_labelled(tmp_path)
