"""Finding scans, and pairing them with masks, in the folder layouts that people have."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from da_core import AnyPath, InputError
from da_core.console import note_left_out, notes
from da_core.data import Labelled, Unlabelled
from da_core.data.dicom import is_dicom
from da_core.data.folders import UNDECODABLE, unlabelled_files, walk_files
from da_core.data.splits import TRAINING, chosen, split_of
from da_core.errors import existing
from da_core.storage.cache import file_digest

from olva.io.bundles import Channels, Series
from olva.io.dicom import find_series
from olva.io.nifti import SUFFIXES

Scans = Unlabelled[list[Path]]
MaskedScans = Labelled[list[Path], list[Path]]
Case = tuple[str, ...]
Files = dict[Path, Path]
"""Scans by name: a path from the folder that the user gave, which ends as a NIfTI file's does."""

RANKING = "plausibility.csv"
"""Written beside predicted masks, so it also tells a folder of them from one of scans or of drawn masks."""

_MASK, _SCAN = r"labels?|masks?|seg[ms]?|segmentations?|gt|ground[_-]?truth", r"images?|imaging|img|scans?"
_ROLE_FOLDER = re.compile(rf"(.*?)[ _-]?(?:(?P<mask>{_MASK})|{_SCAN})[ _-]?(.*)", re.IGNORECASE)
_NNUNET_SPLITS = {"tr": "train", "va": "val", "ts": "test"}
# MM-WHS ships its test masks scrambled, as *_label_encrypt_1mm.nii.gz.
_MASK_NAME = re.compile(rf"^gth_|(^|[_-])({_MASK}|manual|label_encrypt\w*)$", re.IGNORECASE)
_SCAN_NAME = re.compile(rf"^image_|(^|[_-])({_SCAN})$", re.IGNORECASE)


def read_unlabelled(path: AnyPath, channels: int = 1) -> Scans:
    """One scan, or those below a folder, leaving out masks. If all lie in `images/`, ids start below that."""
    if (root := existing(path)).is_file():
        if is_dicom(root):
            raise InputError(f"{root}: is one DICOM file. Give the folder of its series.")
        one = unlabelled_files(root, SUFFIXES)
        beside = {Path(file.name): file for file in root.parent.iterdir() if _channel(file)[0] == _channel(root)[0]}
        return one if channels == 1 else _named(root, _in_channels(beside, channels))
    scans, masks, predictions = _by_role(root)
    note_left_out(root, len(masks) + len(predictions), "with the name or folder of a mask", "file")
    return _named(root, _in_channels(scans, channels))


def read_labelled(path: AnyPath, splits: Sequence[str] = TRAINING, channels: int | None = None) -> MaskedScans:
    """The scans with masks of the first of `splits` that has any. Only a whole held-out folder may lack masks.

    Without `splits` it is a sheet, which may be finished only in part. Without `channels`, the names tell how many.
    """
    if (root := existing(path)).is_file():
        raise InputError(f"{root}: is one file. Give a folder with images/ and labels/ of same-named files.")
    scans, masks, predictions = _by_role(root)
    masks = [mask for mask in masks if "_label_encrypt" not in mask.name]
    scans = _in_channels(scans, channels or _channel_count(scans, _paired(root, list(scans), masks)))
    pairs = _paired(root, list(scans), masks)
    if not pairs and predictions:
        raise InputError(
            f"{root / predictions[0].parent}: holds a model's predictions, not true masks, as its {RANKING} shows. "
            "If you have corrected them, delete that file."
        )
    if not pairs:
        raise InputError(f"{root}: no scan has a mask. Give a folder with images/ and labels/ of same-named files.")
    annotated = {scan.parent for scan in pairs}
    for scan in scans:
        if splits and scan not in pairs and (scan.parent in annotated or _split(scan) not in ("val", "test")):
            further = channels and _channel(scan)[1]
            cure = (
                "If it is a further channel, the model has only one." if further else "Add it, or move the scan away."
            )
            raise InputError(f"{root / scan}: has no mask. {cure}")
    note_left_out(
        root, len(scans) - len(pairs), "of a held-out split without masks" if splits else "with no mask", "scan"
    )
    note_left_out(root, len(masks) - len(pairs), "without a scan", "mask")
    names = sorted(pairs)
    names = [names[row] for row in chosen([_split(name) for name in names], splits, root)]
    if {"ct_train", "mr_train"} <= {name.name[:8] for name in names}:
        raise InputError(f"{root}: holds both of MM-WHS's modalities. Give the folder of one, such as mr_train.")
    notes.info("%s: %d scans with masks, from %s to %s", root, len(names), names[0], names[-1])
    inputs = _named(root, {name: scans[name] for name in names})
    return Labelled(inputs, [root / pairs[name] for name in names], (), np.arange(len(names)))


def read_masks(root: Path, scans: Scans) -> dict[str, Path]:
    """Any tool's mask for each of the scans, by id. It may lack nnU-Net's channel number, or add a word like `_seg`."""
    names = [Path(name) for name in scans.ids]
    masks = [file.relative_to(root) for file in walk_files(root, SUFFIXES)]
    pairs = _paired(root, names, masks)
    if len({_stem(name) for name in names}) == len(names):  # tools such as nnU-Net write one flat folder
        flat = _paired(
            root, [Path(name.name) for name in names], [mask for mask in masks if mask not in pairs.values()]
        )
        pairs = {name: flat[Path(name.name)] for name in names if Path(name.name) in flat} | pairs
    if missing := [name for name in names if name not in pairs]:
        raise InputError(f"{root}: has no mask for {missing[0]}. Give a folder with masks for the whole target.")
    return {name.as_posix(): root / pairs[name] for name in names}


def draw(scans: Scans, count: int | None, seed: int) -> Scans:
    """`count` scans at random, or all of them, in an order that does not depend on their names."""
    if count and count > len(scans):
        raise InputError(f"{scans.origin}: holds {len(scans)} scans, but target_scans is {count}. Lower it.")
    rows = np.random.default_rng(seed).permutation(np.argsort([file_digest(file) for file in scans.items]))
    return scans.take(rows[:count].tolist())


def _named(root: Path, scans: Files) -> Scans:
    start = int(all(scan.parts[0] == "images" for scan in scans))
    return Unlabelled(root, ["/".join(scan.parts[start:]) for scan in scans], list(scans.values()))


def _volumes(root: Path) -> Files:
    """NIfTI files and DICOM series. A series that was converted is read from its NIfTI file."""
    files = sorted(walk_files(root, ("",)))
    found = {file.relative_to(root): file for file in files if file.name.lower().endswith(SUFFIXES)}
    others = [file for file in files if not file.name.lower().endswith(SUFFIXES)]
    dicom = dict.fromkeys(filter(is_dicom, others))
    if foreign := [file for file in others if file not in dicom and file.suffix.lower() in UNDECODABLE[".nii"]]:
        note_left_out(root, len(foreign), f"such as {foreign[0].name}, since that format cannot be read", "file")
    stems = {name.parent / _stem(name) for name in found}
    for folder, series in find_series(root, dicom).items():
        name = folder.relative_to(root) if folder != root else Path(root.resolve().name)
        if name not in stems:
            found[Path(f"{name}.nii.gz")] = series
    if not found:
        raise InputError(f"{root}: holds no .nii or .nii.gz file, and no DICOM series. Check the path.")
    return dict(sorted(found.items()))


def _channel(file: Path) -> tuple[Path, int | None]:
    """A name without nnU-Net's channel number, and that number."""
    found = re.fullmatch(r"(.+)_(\d{4})(\.nii(\.gz)?)", file.name, re.IGNORECASE)
    return (file.with_name(found[1] + found[3]), int(found[2])) if found else (file, None)


def _channel_count(scans: Files, pairs: dict[Path, Path]) -> int:
    """`a_0001` is a channel, rather than a case, if it has no mask while `a_0000` has the mask `a`."""
    cases = {_channel(scan)[0] for scan, mask in pairs.items() if _channel(scan)[1] == 0 and _stem(mask) != _stem(scan)}
    numbered = (_channel(scan) for scan in scans if scan not in pairs)
    return 1 + max((number or 0 for case, number in numbered if case in cases), default=0)


def _in_channels(scans: Files, count: int) -> Files:
    if count == 1:
        return scans
    cases = defaultdict[Path, dict[int | None, Path]](dict)
    for name, file in scans.items():
        case, number = _channel(name)
        cases[case][number] = file
    for files in cases.values():
        if set(files) != set(range(count)) or not all(file.name.lower().endswith(SUFFIXES) for file in files.values()):
            raise InputError(
                f"{min(files.values())}: the source has {count} channels, so each case needs as many NIfTI files, "
                f"with names that end in _0000 to _{count - 1:04}."
            )
    return {case: Channels.of([files[number] for number in range(count)]) for case, files in cases.items()}


def _by_role(root: Path) -> tuple[Files, list[Path], list[Path]]:
    """The scans, masks and earlier predictions below a folder."""
    files = list(volumes := _volumes(root))
    outputs = {ranking.parent.relative_to(root) for ranking in walk_files(root, (RANKING,))}
    predictions = {file for file in files if outputs.intersection(file.parents)}
    files = [file for file in files if file not in predictions]
    filed = {_case(file) for file in files if "mask" in _roles(file)}
    plain = {_loose_case(file) for file in files if not ("mask" in _roles(file) or _MASK_NAME.search(_stem(file)))}

    def is_mask(file: Path) -> bool:
        if isinstance(volumes[file], Series):
            return False
        if "mask" in (roles := _roles(file)):
            return True
        # In a folder of scans names are free, unless the file lies beside the scan that it is named after.
        paired = _case(file) in filed or _stem(file).endswith("_0000")
        free = "scan" in roles and (paired or _loose_case(file) not in plain)
        return not free and bool(_MASK_NAME.search(_stem(file)))

    scans, masks = [file for file in files if not is_mask(file)], list(filter(is_mask, files))
    if not scans or re.fullmatch(r"(labels|masks)(tr|va|ts)?", root.resolve().name, re.IGNORECASE):
        raise InputError(f"{root}: its NIfTI files are all masks, by their names or folder. Give the folder of scans.")
    frames = [scan for scan in scans if not _stem(scan).endswith("_4d")] or scans
    note_left_out(root, len(scans) - len(frames), "whose name ends in _4d, as ACDC's series of volumes do", "file")
    return {scan: volumes[scan] for scan in frames}, masks, sorted(predictions)


def _paired(root: Path, scans: list[Path], masks: list[Path]) -> dict[Path, Path]:
    """Each scan's mask: by its exact name, or failing that by its name without words such as `_image` and `_seg`."""
    pairs: dict[Path, Path] = {}
    # Where every scan has nnU-Net's channel number, `a_0000` belongs to `a`, even if another case is called `a_0000`.
    numbered = all(_stem(scan).endswith("_0000") for scan in scans)
    keys: tuple[Callable[[Path], Case], ...] = (_case, _loose_case)
    for key in keys:
        unpaired = defaultdict(list)
        for mask in sorted(set(masks) - set(pairs.values())):
            unpaired[key(mask)].append(mask)
        for ending in ("_0000", "") if numbered else ("", "_0000"):
            for scan in (scan for scan in scans if scan not in pairs):
                *folders, name = key(scan)
                match unpaired.pop((*folders, name.removesuffix(ending)), []):
                    case [mask]:
                        pairs[scan] = mask
                    case [mask, other, *_]:
                        raise InputError(f"{root / mask} and {root / other} are masks of the same scan. Keep one.")
    return pairs


def _stem(file: Path) -> str:
    return unicodedata.normalize("NFC", re.sub(r"\.nii(\.gz)?$", "", file.name, flags=re.IGNORECASE))


def _folder(name: str) -> tuple[str | None, str]:
    """A folder's role, and what else its name says: `imagesTr` and `train_images` are both (`scan`, `train`)."""
    if found := _ROLE_FOLDER.fullmatch(name):
        rest = (found[1] + found[3]).lower()
        if (split := _NNUNET_SPLITS.get(rest) or split_of(rest)) or not rest:
            return "mask" if found["mask"] else "scan", rest if split_of(rest) else split or ""
    return None, name


def _roles(file: Path) -> set[str | None]:
    return {_folder(name)[0] for name in file.parent.parts}


def _case(file: Path) -> Case:
    """A path without the folders that only tell scans from masks."""
    return *filter(None, (_folder(name)[1] for name in file.parent.parts)), _stem(file)


def _loose_case(file: Path) -> Case:
    *folders, name = _case(file)
    return *folders, _SCAN_NAME.sub("", _MASK_NAME.sub("", name))


def _split(file: Path) -> str | None:
    """The split that the innermost folder names, alone or among other words, as `mr_train` does."""
    words = (word for name in reversed(_case(file)[:-1]) for word in (name, *re.split(r"[\W_]", name)))
    return next(filter(None, map(split_of, words)), None)
