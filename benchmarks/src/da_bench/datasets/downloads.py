"""Where the public data sets come from, and finding things in them however their archives were unpacked."""

from pathlib import Path

from da_core import InputError

# By the name of the folder that a suite expects.
ORIGINS = {
    "aptos": "train.csv and train_images of the Kaggle competition aptos2019-blindness-detection",
    "ddr": "DDR-dataset.zip.0*, joined, from the links at github.com/nkicsl/DDR-dataset",
    "deepdrid": "regular_fundus_images from github.com/deepdrdoc/DeepDRiD",
    "messidor2": (
        "IMAGES.zip.00* and messidor-2.csv from ADCIS, after registering, "
        "and beside them messidor_data.csv of the Kaggle data set google-brain/messidor2-dr-grades"
    ),
    "mmwhs": "the training scans of the MM-WHS 2017 challenge, from its organisers (ZMIC Lab), after signing its terms",
    "office31": "domain_adaptation_images.tar.gz, the Office data set of Saenko et al. (2010)",
    "office-home": "OfficeHomeDataset_10072016 from hemanthdv.org/officeHomeDataset.html",
    "visda": "train.tar and validation.tar from github.com/VisionLearningGroup/taskcv-2017-public (classification)",
    "cityscapes": (
        "gtFine_trainvaltest.zip, leftImg8bit_trainvaltest.zip and, for fog, leftImg8bit_trainvaltest_foggy.zip "
        "from cityscapes-dataset.com, after registering"
    ),
    "sim10k": (
        "repro_10k_images.tgz, repro_10k_annotations.tgz and repro_image_sets.tgz, "
        "as linked from github.com/umautobots/driving-in-the-matrix"
    ),
    "kitti": "data_object_image_2.zip and data_object_label_2.zip from cvlibs.net/datasets/kitti",
    "voc": "the training and validation data of 2007 and 2012 from host.robots.ox.ac.uk/pascal/VOC",
    "clipart": "clipart.zip, as linked from github.com/naoto0804/cross-domain-detection",
    "watercolor": "watercolor.zip, as linked from github.com/naoto0804/cross-domain-detection",
}
COLLECTIONS = {
    "retinopathy": ("aptos", "ddr", "deepdrid", "messidor2"),
    "detection": ("cityscapes", "sim10k", "kitti", "voc", "clipart", "watercolor"),
}


def cure(folder: Path) -> str:
    return f"Unpack there: {ORIGINS[folder.name]}." if folder.name in ORIGINS else "Put the data there."


def require(*folders: Path) -> None:
    """One line for each folder that is missing."""
    lacking = [folder for folder in dict.fromkeys(folders) if not folder.is_dir()]
    if parts := [folder / part for folder in lacking for part in COLLECTIONS.get(folder.name, [""])]:
        raise InputError("\n".join(f"{part} is missing. {cure(part)}" for part in parts))


def find(folder: Path, pattern: str) -> Path:
    """The one entry that fits `pattern`, in `folder` or in up to three folders that wrap it."""
    for depth in range(4):
        found = sorted(path for path in folder.glob("*/" * depth + pattern) if "__MACOSX" not in path.parts)
        if len(found) > 1:
            raise InputError(f"{folder}: holds both {found[0]} and {found[1]}. Keep one.")
        if found:
            return found[0]
    raise InputError(f"{folder}: holds no {pattern}. {cure(folder)}")
