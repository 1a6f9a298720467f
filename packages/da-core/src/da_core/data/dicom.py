"""Single DICOM images as a viewer shows them, through pydicom."""

import warnings
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from da_core.data import Array
from da_core.errors import InputError

DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")


def is_dicom(file: Path) -> bool:
    """By its ending or, since scanners name files by a number or a UID, by its signature."""
    if file.suffix[1:2].isalpha():
        return file.suffix.lower() in DICOM_SUFFIXES
    if file.name.upper() == "DICOMDIR" or not file.is_file():
        return False
    with suppress(OSError), file.open("rb") as opened:
        return opened.read(132)[128:] == b"DICM"
    return False


def read_header(file: Path) -> Any:
    """The data set of one image. Its pixels are read when they are needed."""
    if not find_spec("pydicom"):
        raise InputError(f"{file}: is DICOM. Install this package with its extra `dicom`.")
    import pydicom

    with warnings.catch_warnings(action="ignore"):  # about tags that bend the standard, as most files' do
        header = pydicom.dcmread(file, defer_size=2**16)
        if "Rows" not in header:
            raise InputError(f"{file}: is DICOM without an image, such as a report. Move it elsewhere.")
        if int(header.get("NumberOfFrames") or 1) > 1:
            raise InputError(f"{file}: holds several frames. Save each as a file of its own.")
    return header


def displayed(header: Any) -> Array:
    """uint8, height × width, with a third axis for colour."""
    from pydicom import pixels

    if not pixels.get_decoder(syntax := header.file_meta.TransferSyntaxUID).is_available:
        raise InputError(f"{header.filename}: pydicom has no decoder for {syntax.name}. Install python-gdcm.")
    with warnings.catch_warnings(action="ignore"):
        values, kind = pixels.pixel_array(header), header.PhotometricInterpretation  # YBR arrives as RGB
        if kind == "PALETTE COLOR":
            values = pixels.apply_color_lut(values, header)[..., :3]
            black, white = 0, np.iinfo(values.dtype).max
        elif values.ndim == 3:
            black, white = 0, 2**header.BitsStored - 1
        else:
            values, (black, white) = _grey(pixels.apply_modality_lut(values, header), header)
    levels = ((values.astype(np.float32) - black) * np.float32(255 / ((white - black) or 1))).clip(0, 255).round()
    return (255 - levels if kind == "MONOCHROME1" else levels).astype(np.uint8)


def _grey(values: Array, header: Any) -> tuple[Array, Any]:
    """The values through the file's own table or window, and the two ends of their scale."""
    from pydicom import pixels

    if tables := header.get("VOILUTSequence"):
        return pixels.apply_voi(values.round().astype(int), header), (0, 2 ** tables[0].LUTDescriptor[2] - 1)
    if header.get("WindowWidth") and header.get("WindowCenter") is not None:
        return pixels.apply_windowing(values, header), pixels.apply_windowing(np.array([-np.inf, np.inf]), header)
    if values.dtype == np.uint8 and header.BitsStored == 8:
        return values, (0, 255)
    return values, (float(values.min()), float(values.max()))
