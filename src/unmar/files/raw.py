"""Camera RAW files, developed by LibRaw to 16-bit sRGB."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL.ExifTags import Base

from unmar.errors import InputError
from unmar.files import colour, tiff_tags
from unmar.files.directories import Directories
from unmar.files.picture import Metadata, Picture, check_size, turned

SUFFIXES = frozenset(
    {".dng", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".srf", ".sr2", ".raf", ".orf"}
    | {".rw2", ".rwl", ".pef", ".srw", ".3fr", ".iiq", ".erf", ".kdc", ".dcr", ".mrw", ".mos"}
)
# Olympus, Panasonic, Fujifilm, Minolta, and Canon's CRW. Most others are TIFFs.
SIGNATURES = b"IIRO", b"IIRS", b"MMOR", b"IIU\0", b"FUJIFILM", b"\0MRM", b"II\x1a\0\0\0HEAP"
_SENSOR_DATA = 32803, 34892
_SRGB_CURVE = 2.4, 12.92


def holds_sensor_data(path: Path) -> bool:
    """Whether a TIFF is a RAW file, whose first page is often only a preview."""
    data = np.memmap(path, mode="r")
    source = Directories(data)
    first = source.tags(source.first)
    children = first[Base.SubIFDs].values[:8].tolist() if Base.SubIFDs in first else []
    pages = first, *(source.tags(int(offset)) for offset in children)
    kinds = [tag.number for page in pages if (tag := page.get(Base.PhotometricInterpretation))]
    is_canon = data[8:11].tobytes() == b"CR\x02"
    return is_canon or Base.DNGVersion in first or any(kind in _SENSOR_DATA for kind in kinds)


def read(path: Path) -> Picture:
    """With the camera's white balance, and the exposure as shot so that no highlight is lost."""
    import rawpy

    try:
        with path.open("rb") as file, rawpy.RawPy() as raw:
            raw.open_buffer(file)
            check_size(raw.sizes.height, raw.sizes.width)
            pixels = raw.postprocess(
                use_camera_wb=True, no_auto_bright=True, gamma=_SRGB_CURVE, output_bps=16
            )
    except rawpy.LibRawError as error:
        cause = error.args[0].decode() if isinstance(error.args[0], bytes) else error
        raise InputError(f"a RAW file that is damaged or from an unknown camera: {cause}") from None
    data, metadata = np.memmap(path, mode="r"), Metadata()
    if data[:2].tobytes() in (b"II", b"MM"):
        source = Directories(data)
        metadata = tiff_tags.described(source, source.first)
    if pixels.shape[2] == 1:
        return turned(pixels[..., 0], metadata, 1)
    return turned(pixels, replace(metadata, icc_profile=colour.named("srgb")), 1)
