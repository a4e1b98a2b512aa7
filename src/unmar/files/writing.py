"""Writing image files, whole or not at all."""

import struct
import zlib
from pathlib import Path
from typing import BinaryIO

import imagecodecs
import numpy as np
import tifffile
from PIL import Image, PngImagePlugin

from unmar.atomic import replacing
from unmar.errors import InputError
from unmar.files.picture import Picture

# Every PNG and TIFF that unmar writes names this as its software. The number versions the
# conventions of stored kernels and masks.
SOFTWARE = "unmar, format 1"
_PNG_HEADER_BYTES = 33


def lossless_suffix(source: Path, pixels: np.ndarray) -> str:
    """TIFF and NPY stay what they were, and anything else becomes PNG if that can hold it."""
    if source.suffix.lower() in (".tif", ".tiff", ".npy"):
        return source.suffix
    return ".png" if _fits_png(pixels) else ".tif"


def check_writable(path: Path, pixels: np.ndarray) -> None:
    """Refuse a file type that is unknown or would lose depth or alpha."""
    writer = _WRITERS.get(path.suffix.lower())
    if writer is None:
        raise InputError(f"cannot write {path.name}; use one of {', '.join(_WRITERS)}")
    if writer is _write_png and not _fits_png(pixels):
        raise InputError(f"PNG cannot hold {pixels.dtype} values; write a .tif")
    if writer is _write_jpeg and (pixels.dtype != np.uint8 or pixels.shape[2:] in ((2,), (4,))):
        raise InputError("JPEG holds neither alpha nor more than 8 bits; write a .png or .tif")


def write(path: Path | str, picture: Picture) -> None:
    """Encode by the path's suffix. The file appears only once it is complete."""
    path = Path(path)
    check_writable(path, picture.pixels)
    with replacing(path) as file:
        _WRITERS[path.suffix.lower()](file, picture)


def written_by_unmar(path: Path) -> bool:
    """Whether the file's header names unmar as the software that last saved it."""
    with path.open("rb") as file:
        return SOFTWARE.encode() in file.read(1024)


def _fits_png(pixels: np.ndarray) -> bool:
    return pixels.dtype in (np.uint8, np.uint16)


def _write_png(file: BinaryIO, picture: Picture) -> None:
    """Pillow cannot write 16-bit colour and imagecodecs no metadata, so each does its part."""
    metadata, chunks = picture.metadata, {b"tEXt": b"Software\0" + SOFTWARE.encode()}
    if metadata.icc_profile:
        chunks[b"iCCP"] = b"ICC profile\0\0" + zlib.compress(metadata.icc_profile)
    if metadata.exif:
        chunks[b"eXIf"] = metadata.exif.removeprefix(b"Exif\0\0")
    if metadata.dpi:
        chunks[b"pHYs"] = struct.pack(">IIB", *(round(n / 0.0254) for n in metadata.dpi), 1)
    encoded = imagecodecs.png_encode(np.ascontiguousarray(picture.pixels), level=3)
    file.write(encoded[:_PNG_HEADER_BYTES])
    for name, content in chunks.items():
        PngImagePlugin.putchunk(file, name, content)
    file.write(encoded[_PNG_HEADER_BYTES:])


def _write_tiff(file: BinaryIO, picture: Picture) -> None:
    pixels, metadata = picture.pixels, picture.metadata
    channels = pixels.shape[2] if pixels.ndim == 3 else 1
    tifffile.imwrite(
        file,
        pixels.reshape(pixels.shape[:2]) if channels == 1 else pixels,
        photometric="rgb" if channels > 2 else "minisblack",
        planarconfig="contig" if channels > 1 else None,
        extrasamples=None if channels % 2 else ["unassalpha"],
        compression="zlib",
        software=SOFTWARE,
        iccprofile=metadata.icc_profile,
        resolution=metadata.dpi,
        metadata=None,
    )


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


def _write_npy(file: BinaryIO, picture: Picture) -> None:
    np.save(file, picture.pixels)


_WRITERS = {
    ".png": _write_png,
    ".tif": _write_tiff,
    ".tiff": _write_tiff,
    ".jpg": _write_jpeg,
    ".jpeg": _write_jpeg,
    ".npy": _write_npy,
}
