"""Finding scans, and pairing them with masks, in the folder layouts that people have."""

import re
from pathlib import Path

import numpy as np
from da_core import AnyPath, InputError
from da_core.cache import file_digest
from da_core.data import Labelled, Unlabelled
from da_core.folders import find_files, unlabelled_files

from olva.nifti import SUFFIXES

Scans = Unlabelled[list[Path]]
MaskedScans = Labelled[list[Path], list[Path]]

RANKING = "plausibility.csv"
"""Written beside predicted masks, so it also tells a folder of them from one of scans."""

_MASK_FOLDER = re.compile(r"(labels?|masks?)(t[rs])?", re.IGNORECASE)
_SCAN_FOLDER = re.compile(r"(images?|scans?)(t[rs])?", re.IGNORECASE)
_MASK_NAME = re.compile(r"^gth_|[_-](label|mask|seg|gt|manual)$", re.IGNORECASE)
_SCAN_NAME = re.compile(r"^image_|[_-]image$|_0000$", re.IGNORECASE)


def read_unlabelled(path: AnyPath) -> Scans:
    """One scan, or those below a folder, leaving out masks. If it has `images/`, ids start below that."""
    root = Path(path)
    if root.is_dir() and not find_files(root, SUFFIXES):
        raise InputError(f"{root}: holds no .nii or .nii.gz file. Check the path, or convert DICOM with dcm2niix.")
    found = unlabelled_files(root / "images" if (root / "images").is_dir() else root, SUFFIXES)
    if root.is_file():
        return found
    predicted = [ranking.parent for ranking in find_files(root, (RANKING,))]
    pairs = [
        pair for pair in zip(found.ids, found.items, strict=True) if not any(map(pair[1].is_relative_to, predicted))
    ]
    # MM-WHS ships its test masks scrambled, as *_label_encrypt_1mm.nii.gz.
    kept = [(name, file) for name, file in pairs if not _is_mask(Path(name)) and "_label_encrypt" not in name]
    if not kept:
        raise InputError(f"{root}: its NIfTI files are all masks, by their names or folder. Give the folder of scans.")
    files = [file for _, file in kept]
    for file in files:
        second = file.with_name(file.name.replace("_0000.", "_0001."))
        if second != file and file.parent.name in ("imagesTr", "imagesTs") and second.exists():
            raise InputError(f"{second}: is a second nnU-Net channel. Keep only the files that end in _0000.")
    return Unlabelled(root, [name for name, _ in kept], files)


def read_labelled(path: AnyPath) -> MaskedScans:
    """Scans with their masks. A folder may go without masks, as test sets do, but not a single scan within one."""
    root, scans = Path(path), read_unlabelled(path)
    masks: dict[tuple[str, ...], Path] = {}
    for file in find_files(root, SUFFIXES) if root.is_dir() else []:
        if _is_mask(name := file.relative_to(root)) and (other := masks.setdefault(_case(name), file)) != file:
            raise InputError(f"{file} and {other} are masks of the same scan. Keep one.")
    found = [masks.get(_case(file.relative_to(root))) for file in scans.items] if masks else []
    if not any(found):
        raise InputError(f"{root}: no scan has a mask. Give a folder with images/ and labels/ of same-named files.")
    annotated = {file.parent for file, mask in zip(scans.items, found, strict=True) if mask}
    rows = [row for row, file in enumerate(scans.items) if file.parent in annotated]
    if bare := [scans.items[row] for row in rows if not found[row]]:
        raise InputError(f"{bare[0]}: has no mask ({len(bare)} such scans in all). Add it, or move the scan away.")
    inputs = Unlabelled(root, [scans.ids[row] for row in rows], [scans.items[row] for row in rows])
    return Labelled(inputs, [mask for mask in found if mask], (), np.arange(len(rows)))


def draw(scans: Scans, count: int | None, seed: int) -> Scans:
    """`count` scans at random, or all of them, in an order that does not depend on their names."""
    if count and count > len(scans):
        raise InputError(f"{scans.origin}: holds {len(scans)} scans, but target_scans is {count}. Lower it.")
    rows = np.random.default_rng(seed).permutation(np.argsort([file_digest(file) for file in scans.items]))[:count]
    return Unlabelled(scans.origin, [scans.ids[row] for row in rows], [scans.items[row] for row in rows])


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
