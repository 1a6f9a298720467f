"""PASCAL VOC: one XML file an image, in `Annotations` or beside the images."""

import re
import xml.etree.ElementTree as ET
from collections.abc import Container, Sequence
from pathlib import Path

from da_core import InputError
from da_core.console import note_left_out
from da_core.data.folders import find_files, path_key
from da_core.data.tables import read_text
from da_core.errors import reading

from irg_sfod.io.records import Box, ImageIndex, Record, lines_of, plain_name
from irg_sfod.io.splits import by_folder, by_list, chosen_files, split_in


def records(folder: Path, splits: Sequence[str], only: Path | None = None) -> list[Record]:
    """A VOC folder, or one that wraps it, such as `VOCdevkit`.

    Splits are the lists in `ImageSets/Main`, or else folders. With `only`, that list is read whatever its name.
    """
    files = find_files(folder, (".xml",))
    below = [file.relative_to(folder).parts for file in files]
    roots = sorted({folder.joinpath(*parts[: parts.index("Annotations")]) for parts in below if "Annotations" in parts})
    if len(roots) > 1:
        raise InputError(f"{folder}: holds several VOC folders. Give one of them, such as {roots[0]}.")
    root = roots[0] if roots else folder
    annotations, photos = (root / name if (root / name).is_dir() else root for name in ("Annotations", "JPEGImages"))
    stems = {file: file.relative_to(annotations).with_suffix("") for file in files if file.is_relative_to(annotations)}
    by_stem = {path_key(stem.as_posix()): file for file, stem in stems.items()}

    def listed(listing: Path) -> list[Path]:
        found = []
        for name in lines_of(listing):
            if not (file := by_stem.get(path_key(name)) or by_stem.get(path_key(name).rpartition(".")[0])):
                raise InputError(f"{listing}: lists {name!r}, which has no XML in {annotations}. Add or unlist it.")
            found.append(file)
        return found

    images = ImageIndex(photos)
    note_left_out(folder, max(len(images.images) - len(stems), 0), "with no XML file", "image")
    if only:
        files = listed(only)
    else:
        lists = by_list(_split_lists(root, by_stem), listed, splits)
        files = chosen_files(dict.fromkeys(stems) | lists if lists else by_folder(annotations, stems), splits, folder)
    return [_record(file, stems[file].as_posix(), images) for file in files]


def _split_lists(root: Path, names: Container[str]) -> dict[Path, str]:
    """Without VOC's lists for one class, such as `cat_test.txt`, whose lines end in -1, 0 or 1."""
    named = {file: split for file in find_files(root / "ImageSets/Main", (".txt",)) if (split := split_in(file.stem))}

    def is_flagged(line: str) -> bool:
        return bool(re.search(r"\s(-1|0|1)$", line)) and path_key(line) not in names

    return {file: split for file, split in named.items() if not any(map(is_flagged, lines_of(file)[:1]))}


def _record(file: Path, stem: str, images: ImageIndex) -> Record:
    with reading(file, "a VOC annotation", "Each object needs a name and a bndbox with xmin, ymin, xmax and ymax."):
        content = file.read_bytes()  # XML may name its own encoding
        tree = ET.fromstring(content if b"encoding=" in content[:80] else read_text(file))
        if tree.tag != "annotation":
            raise InputError(f"{file}: is not a VOC annotation. Move it away, or export the boxes as PASCAL VOC.")
        size = _number(tree, "size/width", "0"), _number(tree, "size/height", "0")
        boxes = [_box(element) for element in tree.findall("object")]
    # The file's own name comes first: `filename` goes stale when images are renamed.
    stated = tree.findtext("filename", "").strip()
    return Record(file, images.find(file, stem, stated, file.stem), boxes, size)


def _box(element: ET.Element) -> Box:
    x0, y0, x1, y1 = (_number(element, f"bndbox/{edge}") for edge in ("xmin", "ymin", "xmax", "ymax"))
    # VOC counts pixels from 1 and includes both ends. A box drawn as a line or a point must stay without area.
    left, top = (min(a, b) - (a != b) for a, b in ((x0, x1), (y0, y1)))
    difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
    return Box(plain_name(element.findtext("name")), (left, top, max(x0, x1), max(y0, y1)), difficult)


def _number(element: ET.Element, path: str, default: str = "") -> float:
    return float((element.findtext(path, "").strip() or default).replace(",", "."))
