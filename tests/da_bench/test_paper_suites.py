"""The papers' data sets, as small generated files in their owners' layouts."""

import importlib
from collections import Counter

import nibabel
import numpy as np
import pandas as pd
import pytest
from da_bench.check import check
from da_bench.datasets import Request, builder
from da_bench.suites import embedded_suites, load_suite
from da_core import InputError, Options
from da_core.data.samples import read_labelled, read_unlabelled
from da_core.data.splits import TESTING, TRAINING
from da_core.settings import merged, resolve
from irg_sfod.io.images import labelled_images, plain_images
from noisy_unida.protocol import SPLITS
from olva.io import layouts
from PIL import Image

PAPERS = sorted(set(embedded_suites()) - {"quick", "real", "wide"})


def made(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def pictures(folder, *names, size=(40, 30)):
    for name in names:
        Image.new("RGB", size).save(made(folder / name))


def task(suite, root, source, target):
    benchmark = next(item for item in load_suite(suite).benchmarks if (source, target) in item.tasks)
    (scratch := root / f"scratch-{source}-{target}").mkdir()
    return builder(benchmark.layout)(Request(root / benchmark.path, source, target, benchmark.options, scratch))


@pytest.mark.parametrize("name", PAPERS)
def test_recipes_and_settings_exist_and_an_empty_folder_is_told_where_to_get_the_data(name, tmp_path, capsys):
    for item in load_suite(name).benchmarks:
        recipes = importlib.import_module(f"{item.method.replace('-', '_')}.recipes").RECIPES
        for recipe in (item.baseline, *item.recipes):
            settings = merged(item.settings, item.recipe_settings.get(recipe, {}))
            resolve(recipes, Options(recipe=recipe, settings=settings))
    assert check(name, data=tmp_path) == 2
    assert "Unpack there" in capsys.readouterr().out


@pytest.fixture
def fundus(tmp_path):
    made(tmp_path / "aptos/train.csv").write_text("id_code,diagnosis\n000c1434d8d7,2\n1e5,0\n")
    pictures(tmp_path / "aptos", "train_images/000c1434d8d7.png", "train_images/1e5.png", "test_images/abc.png")

    grading = tmp_path / "ddr/DDR-dataset/DR_grading"
    for split, grade in (("train", 0), ("valid", 3), ("test", 4)):
        made(grading / f"{split}.txt").write_text(f"007-{grade}-100.jpg {grade}\n2017{grade}.jpg 5\n")
        pictures(grading / split, f"007-{grade}-100.jpg", f"2017{grade}.jpg")

    regular = tmp_path / "deepdrid/DeepDRiD/regular_fundus_images"
    header = "patient_id,image_id,image_path,Overall quality,left_eye_DR_Level,right_eye_DR_Level,patient_DR_Level,"
    for patient, split in enumerate(("regular-fundus-training", "regular-fundus-validation"), 1):
        rows = [f"{patient},{patient}_l1,\\x\\y.jpg,0,1,,2,8,8,4", f"{patient},{patient}_l3,\\x\\y.jpg,0,,2,2,8,8,4"]
        made(regular / split / f"{split}.csv").write_text(
            "\n".join([header + "Clarity,Field definition,Artifact", *rows])
        )
        pictures(regular / split / f"Images/{patient}", f"{patient}_l1.jpg", f"{patient}_l3.jpg")
    pictures(online := regular / "Online-Challenge1&2-Evaluation", "Images/3/3_r1.jpg")
    pd.DataFrame({"image_id": ["3_r1"], "DR_Levels": [4]}).to_excel(online / "Challenge1_labels.xlsx", index=False)

    pictures(tmp_path / "messidor2/IMAGES", "a_PP.png", "b_PP.png", "IM1.JPG", "IM2.JPG")
    (tmp_path / "messidor2/messidor-2.csv").write_text("left;right \na_PP.png;b_PP.png\nIM1.JPG;IM2.JPG\n")
    (tmp_path / "messidor2/messidor_data.csv").write_text(
        "image_id,adjudicated_dr_grade,adjudicated_dme,adjudicated_gradable\n"
        "a_PP.png,0,0,1\nb_PP.png,1,0,1\nIM1.jpg,,,0\nIM2.jpg,3,1,1\n"
    )
    return tmp_path


@pytest.mark.parametrize(
    ("name", "grades", "patients"),
    [
        ("aptos", {"000c1434d8d7": "2", "1e5": "0"}, [1, 1]),
        ("ddr", {"007-0-100": "0", "007-3-100": "3", "007-4-100": "4"}, [1, 1, 1]),
        ("deepdrid", {"1_l1": "1", "1_l3": "2", "2_l1": "1", "2_l3": "2", "3_r1": "4"}, [1, 2, 2]),
        ("messidor2", {"a_PP": "0", "b_PP": "1", "IM2": "3"}, [1, 2]),
    ],
)
def test_retinopathy_sets_give_their_gradable_images_and_patients(fundus, name, grades, patients):
    (scratch := fundus / "scratch").mkdir()
    files = builder("retinopathy")(Request(fundus, "aptos", name, {}, scratch))
    data = read_labelled(files.test)
    stems = [file.resolve().stem for file in data.inputs.items]
    assert dict(zip(stems, np.array(data.classes)[data.labels], strict=True)) == grades
    assert sorted(Counter(data.groups).values()) == patients
    assert read_unlabelled(files.target).items == data.inputs.items


def test_mmwhs_holds_out_four_scans_of_the_target(tmp_path, capsys):
    voxels = nibabel.Nifti1Image(np.arange(8, dtype=np.int16).reshape(2, 2, 2), np.eye(4))
    for case in range(1001, 1021):
        for folder, modality in ((f"ct_train{1 + (case > 1010)}", "ct"), ("MM-WHS 2017 Dataset/mr_train", "mr")):
            for kind in ("image", "label"):
                voxels.to_filename(made(tmp_path / "mmwhs" / folder / f"{modality}_train_{case}_{kind}.nii.gz"))
    files = task("mmwhs", tmp_path, "mr", "ct")
    source, target, test = (layouts.read_labelled(path).inputs.ids for path in (files.source, files.target, files.test))
    assert test == [f"ct_train_{case}_image.nii.gz" for case in (1003, 1008, 1014, 1019)]
    assert (len(source), len({*target, *test}), {name[:2] for name in source}) == (16, 20, {"mr"})

    assert check("mmwhs", data=tmp_path, only=["mmwhs"]) == 0
    (tmp_path / "mmwhs/ct_train1/ct_train_1003_label.nii.gz").write_text("cut short")
    assert check("mmwhs", data=tmp_path, only=["mmwhs"]) == 2
    assert "ct_train1/ct_train_1003_label.nii.gz: cannot be read" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("suite", "split", "domains", "place"),
    [
        ("office31", "office", ("amazon", "dslr"), "{}/images"),
        ("office-home", "office-home", ("Art", "Real World"), "OfficeHomeDataset_10072016/{}"),
        ("visda", "visda", ("train", "validation"), "{}"),
    ],
)
def test_classification_sets_are_split_by_class(tmp_path, suite, split, domains, place):
    split = SPLITS[split]
    for domain in domains:
        names = [f"{name}/{number}.jpg" for name in (*split.source, "train") for number in range(3)]
        pictures(folder := tmp_path / suite / place.format(domain), *names)
        (folder / "image_list.txt").write_text("".join(f"{name} {row // 3}\n" for row, name in enumerate(names)))
    files = task(suite, tmp_path, *domains)
    assert len(read_labelled(files.source)) == 3 * len(split.source)
    assert set(read_labelled(files.test).classes) == {*split.common, "train"}


def voc_folder(folder, lists, names=("car", "person"), stated=(40, 30)):
    box = "<bndbox><xmin>3</xmin><ymin>5</ymin><xmax>20</xmax><ymax>25</ymax></bndbox>"
    objects = "".join(f"<object><name>{n}</name><difficult>{int(n == 'dog')}</difficult>{box}</object>" for n in names)
    size = "<size><width>{}</width><height>{}</height></size>".format(*stated)
    for split, stem in lists.items():
        with made(folder / f"ImageSets/Main/{split}.txt").open("a") as listing:
            print(stem, file=listing)
        made(folder / f"Annotations/{stem}.xml").write_text(f"<annotation>{size}{objects}</annotation>")
        pictures(folder / "JPEGImages", f"{stem}.jpg")


@pytest.fixture
def scenes(tmp_path):
    root, ids = tmp_path / "detection", np.full((30, 40), 7, np.uint16)
    ids[2:6, 10:20], ids[10:20, 1:4], ids[25:, :5], ids[25:, 30:], ids[0, :3] = 26001, 24000, 26, 26, 29000
    for split, city in (("train", "aachen"), ("val", "lindau"), ("test", "berlin")):
        stem = f"{split}/{city}/{city}_000000_000019"
        Image.fromarray(ids).save(made(root / f"cityscapes/gtFine/{stem}_gtFine_instanceIds.png"))
        foggy = [f"leftImg8bit_foggy/{stem}_leftImg8bit_foggy_beta_{beta}.png" for beta in (0.005, 0.01, 0.02)]
        pictures(root / "cityscapes", f"leftImg8bit/{stem}_leftImg8bit.png", *foggy)

    kinds = ("Car", "Van", "Pedestrian", "DontCare")
    lines = [
        f"{kind} 0.00 0 -1.58 {x}.50 2.00 30.25 20.00 1.65 1.67 3.64 -0.65 1.71 46.70 -1.59\n"
        for x, kind in enumerate(kinds)
    ]
    made(root / "kitti/training/label_2/000000.txt").write_text("".join(lines))
    pictures(root / "kitti", "training/image_2/000000.png", "testing/image_2/000000.png")

    voc_folder(root / "sim10k/VOC2012", {"trainval10k": "3384645"})
    for year in (2007, 2012):
        voc_folder(root / f"voc/VOCdevkit/VOC{year}", {"trainval": f"{year}_1", "test": "t"}, ("person", "dog"))
    for name in ("clipart", "watercolor"):
        voc_folder(root / name / name, {"train": "1", "test": "2", "extra": "3"})
    voc_folder(root / "clipart/clipart", {"test": "681633840"}, stated=(600, 594))
    return tmp_path


def boxes(path, splits=TRAINING):
    data = labelled_images(path, splits)
    return {
        file.resolve().name: [
            (data.classes[label], *corners, "crowd" if crowd else "difficult" if difficult else "")
            for corners, label, difficult, crowd in zip(*vars(objects).values(), strict=True)
        ]
        for file, objects in zip(data.inputs.items, data.labels, strict=True)
    }


def test_cityscapes_instances_become_boxes_and_the_target_is_the_densest_fog(scenes):
    files = task("detection", scenes, "cityscapes", "foggy-cityscapes")
    found = [("car", 0, 25, 5, 30, "crowd"), ("car", 30, 25, 40, 30, "crowd")]
    found += [("person", 1, 10, 4, 20, ""), ("car", 10, 2, 20, 6, "")]
    assert boxes(files.source) == {"aachen_000000_000019_leftImg8bit.png": found}
    assert boxes(files.test, TESTING) == {"lindau_000000_000019_leftImg8bit_foggy_beta_0.02.png": found}
    shown = [file.resolve().name for file in plain_images(files.target).items]
    assert shown == ["aachen_000000_000019_leftImg8bit_foggy_beta_0.02.png"]


def test_the_car_tasks_have_cars_alone(scenes):
    cars = [("car", x + 0.5, 2, 30.25, 20, kind) for x, kind in ((0, ""), (1, "difficult"), (3, "crowd"))]
    assert boxes(task("detection", scenes, "kitti", "cityscapes").source) == {"000000.png": cars}
    files = task("detection", scenes, "sim10k", "cityscapes")
    assert boxes(files.source) == {"3384645.jpg": [("car", 2, 4, 20, 25, "")]}
    assert labelled_images(files.test, TESTING).classes == ("car",)


def test_voc_joins_two_years_and_a_mismatched_clipart_is_left_out(scenes, caplog):
    files = task("detection", scenes, "voc", "clipart")
    found = [("person", 2, 4, 20, 25, ""), ("dog", 2, 4, 20, 25, "difficult")]
    assert boxes(files.source) == {"2007_1.jpg": found, "2012_1.jpg": found}
    assert list(boxes(files.test, TESTING)) == ["2.jpg"]
    assert [file.resolve().name for file in plain_images(files.target).items] == ["1.jpg", "2.jpg"]
    assert list(boxes(files.supervised[0][0])) == ["1.jpg"]
    assert "left out 1 sample of test" in caplog.text


def test_check_names_each_fault_once_and_passes_the_other_tasks(scenes, capsys):
    assert check("detection", data=scenes) == 0
    (scenes / "detection/kitti/training/label_2/000000.txt").write_text("Car 0 0\n")
    (scenes / "detection/watercolor/watercolor/ImageSets/Main/test.txt").unlink()
    photo = next(scenes.glob("detection/cityscapes/*foggy/val/*/*0.02.png"))
    photo.write_bytes(photo.read_bytes()[:45])
    capsys.readouterr()
    assert check("detection", data=scenes) == 2
    said = capsys.readouterr().out
    assert (said.count("NOT READY"), said.count(": ready")) == (3, 2)
    for fault in ("000000.txt: cannot be read as KITTI", "test.txt. Unpack there: watercolor.zip", f"{photo}: cannot"):
        assert said.count(fault) == 1


def test_a_grade_beyond_the_scale_is_refused(fundus):
    (fundus / "aptos/train.csv").write_text("id_code,diagnosis\n1e5,7\n")
    with pytest.raises(InputError, match=r"train\.csv: has the grade '7'"):
        builder("retinopathy")(Request(fundus, "aptos", "ddr", {}, fundus))


def test_check_reads_a_task_of_ones_own(tmp_path, capsys):
    pictures(tmp_path, "old/cat/a.png", "old/dog/b.png", "new/c.png")
    (suite := tmp_path / "mine.toml").write_text(
        '[[benchmarks]]\nsource = "old"\ntarget = "new"\nmethod = "fomo-shift"'
    )
    assert check(str(suite)) == 0
    assert "2 source, 1 target" in capsys.readouterr().out
    pictures(tmp_path, "old/stray.png")
    assert check(str(suite)) == 2
    assert "stray.png has no label" in capsys.readouterr().out
