"""Finding scans, and pairing them with masks, in the folder layouts that people have."""

import re
from pathlib import Path

import numpy as np
from da_core import AnyPath, InputError
from da_core.console import notes
from da_core.data import Labelled, Unlabelled
from da_core.data.folders import find_files, unlabelled_files
from da_core.storage.cache import file_digest

from olva.nifti import SUFFIXES

Scans = Unlabelled[list[Path]]
MaskedScans = Labelled[list[Path], list[Path]]

RANKING = "plausibility.csv"
"""Written beside predicted masks, so it also tells a folder of them from one of scans."""

_MASK, _SCAN = r"labels?|masks?|seg[ms]?|segmentations?|gt|ground[_-]?truth", r"images?|imaging|img|scans?"
_MASK_FOLDER, _SCAN_FOLDER = (re.compile(rf"({words})(t[rs])?", re.IGNORECASE) for words in (_MASK, _SCAN))
# MM-WHS ships its test masks scrambled, as *_label_encrypt_1mm.nii.gz.
_MASK_NAME = re.compile(rf"^gth_|(^|[_-])({_MASK}|manual|label_encrypt\w*)$", re.IGNORECASE)
_SCAN_NAME = re.compile(rf"^image_|(^|[_-])({_SCAN})$", re.IGNORECASE)


def read_unlabelled(path: AnyPath) -> Scans:
    """One scan, or those below a folder, leaving out masks. If it has `images/`, ids start below that."""
    root = Path(path)
    if root.is_dir() and not find_files(root, SUFFIXES):
        raise InputError(f"{root}: holds no .nii or .nii.gz file. Check the path, or convert DICOM with dcm2niix.")
    found = unlabelled_files(root / "images" if (root / "images").is_dir() else root, SUFFIXES)
    if root.is_file():
        return found
    mask_folders = [ranking.parent for ranking in find_files(root, (RANKING,))]
    if re.fullmatch(r"(labels|masks)(t[rs])?", found.origin.resolve().name, re.IGNORECASE):
        mask_folders.append(root)
    rows = [
        row
        for row, (name, file) in enumerate(zip(found.ids, found.items, strict=True))
        if not _is_mask(Path(name)) and not any(map(file.is_relative_to, mask_folders))
    ]
    if not rows:
        raise InputError(f"{root}: its NIfTI files are all masks, by their names or folder. Give the folder of scans.")
    if left_out := len(found) - len(rows):
        notes.info("%s: %d scans, and %d files taken for masks by their names", root, len(rows), left_out)
    return _subset(Unlabelled(root, found.ids, found.items), rows)


def read_labelled(path: AnyPath, to_score: bool = False) -> MaskedScans:
    """Scans with their masks; only a test folder may lack them. nnU-Net's `Ts` is for scoring, never for training."""
    root, scans = Path(path), read_unlabelled(path)
    masks: dict[tuple[str, ...], Path] = {}
    for file in find_files(root, SUFFIXES) if root.is_dir() else []:
        name = file.relative_to(root)
        if _is_mask(name) and "_encrypt" not in file.name and (other := masks.setdefault(_case(name), file)) != file:
            raise InputError(f"{file} and {other} are masks of the same scan. Keep one.")
    names = [file.relative_to(root) for file in scans.items]
    cases = [_case(name) for name in names]
    found = [masks.get(case) or masks.get((*case[:-1], case[-1].removesuffix("_0000"))) for case in cases]
    if not any(found):
        raise InputError(f"{root}: no scan has a mask. Give a folder with images/ and labels/ of same-named files.")
    annotated = {name.parent for name, mask in zip(names, found, strict=True) if mask}
    for name, mask in zip(names, found, strict=True):
        if not mask and (name.parent in annotated or not re.search("test|imagests", str(name.parent), re.IGNORECASE)):
            channel = re.search(r"_000[1-9]$", _stem(name))
            cure = "If it is a further nnU-Net channel, keep only one." if channel else "Add it, or move the scan away."
            raise InputError(f"{root / name}: has no mask. {cure}")
    rows = [row for row, mask in enumerate(found) if mask]
    rows = [row for row in rows if ("ts" in cases[row][:-1]) == to_score] or rows
    if {"ct_train", "mr_train"} <= {names[row].name[:8] for row in rows}:
        raise InputError(f"{root}: holds both of MM-WHS's modalities. Give the folder of one, such as mr_train.")
    notes.info("%s: %d scans with masks, from %s to %s", root, len(rows), names[rows[0]], names[rows[-1]])
    return Labelled(_subset(scans, rows), [mask for row in rows if (mask := found[row])], (), np.arange(len(rows)))


def draw(scans: Scans, count: int | None, seed: int) -> Scans:
    """`count` scans at random, or all of them, in an order that does not depend on their names."""
    if count and count > len(scans):
        raise InputError(f"{scans.origin}: holds {len(scans)} scans, but target_scans is {count}. Lower it.")
    rows = np.random.default_rng(seed).permutation(np.argsort([file_digest(file) for file in scans.items]))
    return _subset(scans, rows[:count].tolist())


def _subset(scans: Scans, rows: list[int]) -> Scans:
    return scans.at(rows, [scans.items[row] for row in rows])


def _stem(file: Path) -> str:
    return re.sub(r"\.nii(\.gz)?$", "", file.name, flags=re.IGNORECASE)


def _is_mask(name: Path) -> bool:
    return any(map(_MASK_FOLDER.fullmatch, name.parent.parts)) or bool(_MASK_NAME.search(_stem(name)))


def _case(name: Path) -> tuple[str, ...]:
    """What a scan's path and its mask's have in common. nnU-Net's `Tr` and `Ts` stay apart."""
    folders = []
    for part in name.parent.parts:
        role = _MASK_FOLDER.fullmatch(part) or _SCAN_FOLDER.fullmatch(part)
        folders.append((role[2] or "").lower() if role else part)
    return *filter(None, folders), _SCAN_NAME.sub("", _MASK_NAME.sub("", _stem(name)))
