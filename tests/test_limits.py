"""When memory or the disk runs out, the user gets a plain message and loses nothing."""

import struct
import subprocess
import sys
import zlib
from pathlib import Path

import fomo_shift
import nibabel
import pytest
from da_core import Options

CAPPED = """
import resource, sys
from pathlib import Path
from da_core import InputError
from da_core.data.images import open_image, upright_size
from olva.io.nifti import Volume

in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 100 * 2**20,) * 2)
for file in map(Path, sys.argv[1:]):
    for read in [open_image, upright_size] if file.suffix == ".png" else [lambda path: Volume.open(path).intensities()]:
        try:
            read(file)
        except InputError as error:
            print(error)
"""


def png(path, side):
    """The header of a square colour image, and no pixels."""
    chunks = (b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0), b"IDAT" + zlib.compress(b""), b"IEND")
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    return path


def nifti(path, side):
    (header := nibabel.Nifti1Header()).set_data_shape((side,) * 3)
    path.write_bytes(header.binaryblock + bytes(4))
    return path


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory in Linux's way")
def test_oversized_images_and_volumes_are_named_under_a_memory_cap(tmp_path):
    files = [png(tmp_path / f"{side}.png", side) for side in (12_248, 100_000, 12_247)]
    files += [nifti(tmp_path / f"{side}.nii", side) for side in (1025, 1024)]
    said = subprocess.run([sys.executable, "-c", CAPPED, *files], capture_output=True, text=True, check=True).stdout
    causes = [*["12248.png: over the limit"] * 2, *["100000.png: over the limit"] * 2, "12247.png: does not fit"]
    causes += ["1025.nii: is 1025 × 1025 × 1025", "1024.nii: does not fit"]
    for line, cause in zip(said.splitlines(), causes, strict=True):
        assert cause in line


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".h5", ".pt"])
def test_a_full_disk_is_a_plain_error_and_leaves_the_old_output(suffix, tmp_path):
    resource, fixture = pytest.importorskip("resource"), Path(__file__).parent / "fixtures/fomo-shift"
    paths = fixture / "model", fixture / "input.npy", tmp_path / f"out{suffix}"
    fomo_shift.transform(*paths)
    old = paths[2].read_bytes()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            fomo_shift.transform(*paths, options=Options(overwrite=True))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [old]
