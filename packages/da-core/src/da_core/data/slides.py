"""Folders of images, or of slides as CLAM and TRIDENT leave them: tile embeddings, beside previews and coordinates."""

import re
from pathlib import Path

from da_core.console import note_left_out
from da_core.data.folders import find_files
from da_core.data.images import IMAGE_SUFFIXES
from da_core.errors import InputError

# Of a slide that is stored in several formats, the earliest is read.
TILE_SUFFIXES = (".h5", ".hdf5", ".pt", ".pth", ".npy", ".npz")
SAMPLE_SUFFIXES = IMAGE_SUFFIXES + TILE_SUFFIXES
# Folders that say how samples are stored, and not what they show.
WRAPPER = re.compile(r"images|(h5|pt)_files|(slide_)?features_.+|\w+px_overlap")
_PREVIEWS = {"thumbnails", "contours", "visualization", "masks", "stitches", "wsi", "wsis"}


def is_slide(file: Path) -> bool:
    return file.suffix.lower() in TILE_SUFFIXES


def find_samples(root: Path) -> list[Path]:
    """The images below `root`, or one file a slide. The commoner kind counts, so that a stray file changes nothing."""
    files = find_files(root, SAMPLE_SUFFIXES)
    slides, images = [file for file in files if is_slide(file)], [file for file in files if not is_slide(file)]
    if len(slides) <= sum(file.parent.name not in _PREVIEWS for file in images):
        note_left_out(root, len(slides), "of arrays, among images", "file")
        return images
    kept: dict[tuple[str, ...], Path] = {}
    slides = [file for file in slides if file.parent.name != "patches"] or slides
    for file in sorted(slides, key=lambda file: TILE_SUFFIXES.index(file.suffix.lower())):
        *folders, _ = file.relative_to(root).parts
        first = kept.setdefault((*(part for part in folders if not WRAPPER.fullmatch(part)), file.stem), file)
        if first.parent != file.parent and first.suffix == file.suffix:
            raise InputError(f"{root}: holds {file.name} in both {first.parent} and {file.parent}. Give one of those.")
    note_left_out(root, len(files) - len(kept), "of previews, coordinates or second copies of a slide", "file")
    return sorted(kept.values())
