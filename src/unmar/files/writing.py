"""Writing image files, whole or not at all."""

import struct
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import BinaryIO

import imagecodecs
import numpy as np
from PIL import Image, PngImagePlugin

from unmar.atomic import replacing
from unmar.errors import InputError
from unmar.files import fits, tiff
from unmar.files.picture import Picture

# Every PNG and TIFF that unmar writes names this as its software. The number versions the
# conventions of stored kernels and masks.
SOFTWARE = "unmar, format 1"
_PNG_HEADER_BYTES, _PNG_TYPES = 33, (np.uint8, np.uint16)


def lossless_suffix(source: Path, picture: Picture) -> str:
    """TIFF, FITS and NPY stay what they were. The rest becomes PNG if that can hold it."""
    if source.suffix.lower() in (".tif", ".tiff", ".npy", *fits.SUFFIXES):
        return source.suffix
    if picture.metadata.fits is not None:
        return ".fits"
    return ".png" if picture.pixels.dtype in _PNG_TYPES and not picture.rest else ".tif"


def check_writable(path: Path, picture: Picture) -> None:
    """Refuse a file type that is unknown or would lose depth, alpha or pages."""
    writer, pixels = _WRITERS.get(path.suffix.lower()), picture.pixels
    if writer is None:
        raise InputError(f"cannot write {path.name}; use one of {', '.join(_WRITERS)}")
    if picture.rest and writer in (_write_png, _write_jpeg, _write_webp):
        raise InputError(f"{path.name} cannot hold {len(picture.pages)} pages; write a .tif")
    if writer is _write_npy and len({page.pixels.shape for page in picture.pages}) > 1:
        raise InputError("NPY cannot hold pages of different sizes; write a .tif")
    if writer is _write_png and pixels.dtype.newbyteorder("=") not in _PNG_TYPES:
        raise InputError(f"PNG cannot hold {pixels.dtype} values; write a .tif")
    if writer is _write_jpeg and (pixels.dtype != np.uint8 or pixels.shape[2:] in ((2,), (4,))):
        raise InputError("JPEG holds neither alpha nor more than 8 bits; write a .png or .tif")
    if writer is _write_webp and (pixels.dtype != np.uint8 or max(pixels.shape) > 16383):
        raise InputError("WebP holds 8 bits and 16383 px a side at most; write a .png or .tif")


def write(path: Path | str, picture: Picture) -> None:
    """Encode by the path's suffix. The file appears only once it is complete."""
    path = Path(path)
    check_writable(path, picture)
    with replacing(path) as file:
        _WRITERS[path.suffix.lower()](file, picture)


def written_by_unmar(path: Path) -> bool:
    """Whether the file's header names unmar as the software that last saved it."""
    with path.open("rb") as file:
        return SOFTWARE.encode() in file.read(1024)


def _write_png(file: BinaryIO, picture: Picture) -> None:
    """Pillow cannot write 16-bit colour and imagecodecs no metadata, so each does its part."""
    metadata, chunks = picture.metadata, {b"tEXt": b"Software\0" + SOFTWARE.encode()}
    if metadata.icc_profile:
        chunks[b"iCCP"] = b"ICC profile\0\0" + zlib.compress(metadata.icc_profile)
    if metadata.exif:
        chunks[b"eXIf"] = metadata.exif.removeprefix(b"Exif\0\0")
    if metadata.dpi:
        chunks[b"pHYs"] = struct.pack(">IIB", *(round(n / 0.0254) for n in metadata.dpi), 1)
    encoded = imagecodecs.png_encode(np.ascontiguousarray(picture.pixels), level=1)
    file.write(encoded[:_PNG_HEADER_BYTES])
    for name, content in chunks.items():
        PngImagePlugin.putchunk(file, name, content)
    file.write(encoded[_PNG_HEADER_BYTES:])


def _write_jpeg(file: BinaryIO, picture: Picture) -> None:
    metadata = picture.metadata
    Image.fromarray(picture.pixels).save(
        file,
        "JPEG",
        quality=95,
        subsampling="4:4:4",
        icc_profile=metadata.icc_profile,
        exif=metadata.exif or b"",
        dpi=metadata.dpi or (0, 0),
    )


def _write_webp(file: BinaryIO, picture: Picture) -> None:
    about = {"icc_profile": picture.metadata.icc_profile, "exif": picture.metadata.exif or b""}
    Image.fromarray(picture.pixels).save(file, "WEBP", lossless=True, exact=True, method=0, **about)


def _write_npy(file: BinaryIO, picture: Picture) -> None:
    np.save(file, np.stack([p.pixels for p in picture.pages]) if picture.rest else picture.pixels)


_WRITERS: dict[str, Callable[[BinaryIO, Picture], None]] = {
    ".png": _write_png,
    **dict.fromkeys([".tif", ".tiff"], partial(tiff.write, software=SOFTWARE)),
    **dict.fromkeys([".jpg", ".jpeg"], _write_jpeg),
    ".webp": _write_webp,
    **dict.fromkeys(fits.SUFFIXES, fits.write),
    ".npy": _write_npy,
}
