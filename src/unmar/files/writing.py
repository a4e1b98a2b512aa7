"""Writing image files, whole or not at all."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image

from unmar import atomic
from unmar.errors import InputError
from unmar.files import colour, exif, fits, jpeg, jpegxl, png, tiff_writing, xmp
from unmar.files.names import suffix_of
from unmar.files.picture import Metadata, Picture

# Every PNG and TIFF that unmar writes names this as its software. The number versions the
# conventions of stored kernels and masks.
SOFTWARE = "unmar, format 1"


@dataclass(frozen=True)
class Format:
    """What a type of file can hold. `types` of None is any type of value."""

    name: str
    write: Callable[[BinaryIO, Picture], None]
    metadata: tuple[str, ...] = ()
    types: tuple[str, ...] | None = None
    has_pages: bool = False
    has_alpha: bool = True
    longest: int = 2**31 - 1


def lossless_suffix(source: Path, picture: Picture) -> str:
    """TIFF, FITS and NPY stay what they were. The rest becomes PNG if that can hold it."""
    suffix = suffix_of(source)
    if suffix.lower() in _FORMATS and _FORMATS[suffix.lower()].has_pages:
        return suffix
    if picture.metadata.fits is not None:
        return ".fits"
    return ".tif" if _obstacle(_PNG, picture) or picture.metadata.tiff.tags else ".png"


def format_of(path: Path) -> Format:
    if (found := _FORMATS.get(suffix_of(path).lower())) is None:
        raise InputError(f"cannot write {path.name}; use one of {', '.join(_FORMATS)}")
    return found


def check_writable(path: Path, picture: Picture) -> None:
    """Refuse a file type that is unknown or would lose depth, alpha or pages."""
    kind = format_of(path)
    if obstacle := _obstacle(kind, picture):
        advice = "a .tif" if _obstacle(_PNG, picture) else "a .png or .tif"
        raise InputError(f"{kind.name} cannot hold {obstacle}; write {advice}")


def left_out(path: Path, picture: Picture) -> list[str]:
    """The picture's metadata that this type of file has no place for."""
    metadata = picture.metadata
    present = {
        "colour profile": colour.profile(metadata, picture.channels < 3),
        "EXIF": metadata.exif,
        "XMP": metadata.xmp,
        "IPTC": metadata.iptc,
        "comment": "Comment" in metadata.texts,
        "PNG text": metadata.texts.keys() - {"Comment"},
        "TIFF tags": metadata.tiff.tags or metadata.tiff.no_data is not None,
        "FITS headers": metadata.fits,
    }
    return [name for name, has in present.items() if has and name not in format_of(path).metadata]


def write(path: Path | str, picture: Picture) -> None:
    """Encode by the path's suffix. The file appears only once it is complete."""
    path = Path(path)
    check_writable(path, picture)
    with atomic.restricted(picture.metadata.access), atomic.replacing(path) as file:
        write_to(file, path, picture)


def write_to(file: BinaryIO, path: Path, picture: Picture) -> None:
    """Encode into an open file that is to become `path`."""
    check_writable(path, picture)
    kind = format_of(path)
    if picture.channels == 1 and not kind.has_pages:
        picture = replace(picture, pixels=picture.pixels.reshape(picture.pixels.shape[:2]))
    try:
        kind.write(file, picture.with_metadata(_fitted))
    except InputError, OSError, MemoryError:
        raise
    except Exception as error:  # Each encoder has its own exceptions for metadata that it rejects.
        raise InputError(f"cannot be written as {kind.name}: {error}") from None


def _fitted(page: Picture) -> Metadata:
    """The page's metadata, stating its present size."""
    metadata, shape = page.metadata, page.pixels.shape
    block, packet = exif.block(metadata.exif), metadata.xmp
    return replace(
        metadata,
        exif=block and exif.resized(block, shape, metadata.scale),
        xmp=packet and xmp.resized(packet, shape, metadata.scale),
    )


def _obstacle(kind: Format, picture: Picture) -> str | None:
    pixels, layouts = picture.pixels, [page.metadata.tiff for page in picture.pages]
    sizes = {page.pixels.shape for page in picture.pages}
    obstacles = {
        f"{len(layouts)} pages": picture.rest and not kind.has_pages,
        "pages of different sizes": kind is _NPY and len(sizes) > 1,
        f"{pixels.dtype.name} values": kind.types and pixels.dtype.name not in kind.types,
        "a mask page": kind is not _TIFF and any(x.mask is not None for x in layouts),
        "channels that are neither colour nor alpha": layouts[0].extra_samples and kind.types,
        "values that count from white": layouts[0].photometric == "miniswhite" and kind.types,
        f"{picture.channels} channels": picture.channels > 4 and kind.types,
        "alpha": picture.channels in (2, 4) and not kind.has_alpha,
        f"more than {kind.longest} px a side": max(pixels.shape, default=0) > kind.longest,
        "XMP or IPTC of over 64 KB": kind is _JPEG and not jpeg.fits(picture.metadata),
    }
    return next((name for name, applies in obstacles.items() if applies), None)


def _write_with_pillow(file: BinaryIO, picture: Picture, **options: Any) -> None:
    """Grey is stored as RGB, so it needs a profile for that."""
    image, metadata = Image.fromarray(picture.pixels), picture.metadata
    image.convert("RGB" if picture.channels % 2 else "RGBA").save(
        file,
        icc_profile=colour.profile(metadata, is_grey=False),
        exif=exif.PREFIX + metadata.exif if metadata.exif else b"",
        xmp=metadata.xmp or b"",
        **options,
    )


def _write_avif(file: BinaryIO, picture: Picture) -> None:
    """Pillow rewrites an EXIF block that has an orientation, which would move its maker note."""
    block = picture.metadata.exif and exif.without_orientation(picture.metadata.exif)
    picture = replace(picture, metadata=replace(picture.metadata, exif=block))
    _write_with_pillow(file, picture, format="AVIF", quality=95, subsampling="4:4:4", speed=8)


def _write_npy(file: BinaryIO, picture: Picture) -> None:
    np.save(file, np.stack([p.pixels for p in picture.pages]) if picture.rest else picture.pixels)


_COMMON, _BYTES = ("colour profile", "EXIF", "XMP"), ("uint8",)
_write_png = partial(png.write, software=SOFTWARE)
_write_tiff = partial(tiff_writing.write, software=SOFTWARE)
_write_webp = partial(_write_with_pillow, format="WEBP", lossless=True, exact=True, method=0)
_PNG = Format("PNG", _write_png, (*_COMMON, "IPTC", "comment", "PNG text"), ("uint8", "uint16"))
_TIFF = Format("TIFF", _write_tiff, (*_COMMON, "IPTC", "TIFF tags"), has_pages=True)
_JPEG = Format(
    "JPEG", jpeg.write, (*_COMMON, "IPTC", "comment"), _BYTES, has_alpha=False, longest=65_500
)
_FITS = Format("FITS", fits.write, ("FITS headers",), has_pages=True)
_NPY = Format("NPY", _write_npy, has_pages=True)
_FORMATS = {
    ".png": _PNG,
    **dict.fromkeys([".tif", ".tiff"], _TIFF),
    **dict.fromkeys([".jpg", ".jpeg"], _JPEG),
    ".webp": Format("WebP", _write_webp, _COMMON, _BYTES, longest=16_383),
    ".avif": Format("AVIF", _write_avif, _COMMON, _BYTES, longest=32_768),
    ".jxl": Format("JPEG XL", jpegxl.write, _COMMON, ("uint8", "uint16", "float32")),
    **dict.fromkeys(fits.SUFFIXES, _FITS),
    **dict.fromkeys(fits.COMPRESSED_SUFFIXES, replace(_FITS, write=fits.write_compressed)),
    ".npy": _NPY,
}
