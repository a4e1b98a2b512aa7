"""FITS files. Every image is restored plane by plane, and headers and tables are kept."""

import gzip
from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from unmar.errors import InputError
from unmar.files.picture import Metadata, Picture, check_pages, check_size, stacked

SUFFIXES = ".fits", ".fit", ".fts"
COMPRESSED_SUFFIXES = tuple(f"{suffix}.gz" for suffix in SUFFIXES)
SIGNATURE, GZIP = b"SIMPLE", b"\x1f\x8b"
# These extensions hold flags and errors for the image beside them, not pictures.
_NOT_PICTURES = "DQ", "MASK", "FLAGS", "ERR", "VAR", "IVAR", "UNCERT", "WHT", "WEIGHT", "CTX"
_MOST_COPIED_BYTES = 4 * 10**9
_CUT_SHORT = "the file is cut short or damaged: some of its units or rows are missing"


@dataclass(frozen=True)
class Unit:
    """A picture's header and shape, or all the bytes of any other unit. Both can be pickled."""

    stored: bytes
    shape: tuple[int, ...] | None = None


def read(path: Path) -> Picture:
    from astropy.io import fits

    with _opened(path) as file, _opened(path) as again:
        if again.read(len(SIGNATURE)) != SIGNATURE:
            raise InputError("not an image in a known format")
        with fits.open(file, memmap=False) as found:
            _check(found, again)
            units, planes = [], []
            for unit in found:
                if _is_picture(unit):
                    # Reading the data turns scaled and blank integers into physical values and NaN.
                    planes += list(unit.data.reshape(-1, *unit.shape[-2:]))
                    units.append(Unit(unit.header.tostring().encode(), unit.shape))
                else:
                    start, stop = _span(unit)
                    again.seek(start)
                    units.append(Unit(again.read(stop - start).ljust(stop - start, b"\0")))
    metadata = Metadata(fits=units)
    return stacked([Picture(plane, metadata) for plane in planes])


def write(file: BinaryIO, picture: Picture) -> None:
    from astropy.io import fits

    if picture.metadata.fits is not None:
        units = list(_units(picture))
    elif len({page.pixels.shape for page in picture.pages}) == 1:
        units = [fits.PrimaryHDU(_cube(picture.pages))]
    else:
        first, *others = (_cube([page]) for page in picture.pages)
        units = [fits.PrimaryHDU(first), *map(fits.ImageHDU, others)]
    fits.HDUList(units).writeto(file, output_verify="silentfix+ignore", checksum=True)


def write_compressed(file: BinaryIO, picture: Picture) -> None:
    compressed: Any = gzip.GzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0)
    with compressed:
        write(compressed, picture)


def _opened(path: Path) -> Any:
    with path.open("rb") as file:
        return gzip.open(path) if file.read(2) == GZIP else path.open("rb")


def _is_picture(unit: Any) -> bool:
    is_plane = unit.is_image and len(unit.shape) >= 2 and prod(unit.shape) > 0
    return is_plane and unit.name not in _NOT_PICTURES


def _span(unit: Any) -> tuple[int, int]:
    place = unit.fileinfo()
    return place["hdrLoc"], place["datLoc"] + place["datSpan"]


def _check(units: Any, file: Any) -> None:
    """Refuse too much from the headers, and a cut, which astropy takes for the end of the file."""
    from astropy.io import fits

    pages = pixels = copied = 0
    for number, unit in enumerate(units, 1):
        is_table = isinstance(unit, fits.BinTableHDU | fits.TableHDU)
        if not hasattr(unit, "fileinfo") or (is_table and unit.header.get("NAXIS") != 2):
            raise InputError(_CUT_SHORT)
        start, stop = _span(unit)
        if _is_picture(unit):
            pages, pixels = pages + prod(unit.shape[:-2]), pixels + prod(unit.shape)
        elif (copied := copied + stop - start) > _MOST_COPIED_BYTES:
            raise InputError("its tables and flags are larger than the limit of 4 GB")
        check_pages(max(pages, number))
        check_size(pixels)
    # Some programs leave out the padding after the last value.
    is_tiled = isinstance(unit, fits.CompImageHDU)
    file.seek((stop if is_tiled else unit.fileinfo()["datLoc"] + unit.size) - 1)
    is_whole = bool(file.read(1))
    file.seek(stop)
    if not is_whole or ((rest := file.read(8)) and b"XTENSION".startswith(rest)):
        raise InputError(_CUT_SHORT)


def _cube(pages: list[Picture]) -> np.ndarray:
    data = np.stack([np.moveaxis(np.atleast_3d(page.pixels), 2, 0) for page in pages])
    return data.reshape([n for n in data.shape[:2] if n > 1] + [*data.shape[2:]])


def _units(picture: Picture) -> Iterator[Any]:
    from astropy.io import fits

    pages, blank = iter(picture.pages), fits.PrimaryHDU().header.tostring().encode()
    for number, unit in enumerate(picture.metadata.fits):
        if unit.shape is None:
            stored = blank * (number > 0) + unit.stored
            as_stored = {"do_not_scale_image_data": True, "disable_image_compression": True}
            yield fits.HDUList.fromstring(stored, **as_stored)[-1]
            continue
        header = fits.Header.fromstring(unit.stored)
        planes = np.stack([next(pages).pixels for _ in range(prod(unit.shape[:-2]))])
        _rescale(header, np.divide(planes.shape[1:], unit.shape[-2:])[::-1].tolist())
        header.add_history("Restored by unmar")
        # Tile compression would round floats again.
        kind = fits.ImageHDU if number else fits.PrimaryHDU
        yield kind(planes.reshape(*unit.shape[:-2], *planes.shape[1:]), header)


def _rescale(header: Any, gains: list[float]) -> None:
    """Keep the linear world coordinates true for `gains` times as many columns and rows."""
    for axis, gain in enumerate(gains * (gains != [1, 1]), 1):
        if f"CRPIX{axis}" in header:
            header[f"CRPIX{axis}"] = gain * (header[f"CRPIX{axis}"] - 0.5) + 0.5
        for key in {f"CDELT{axis}", f"CD1_{axis}", f"CD2_{axis}"} & set(header):
            header[key] /= gain
        # Rounding can make the gains differ, and CDELT acts after the rotation.
        if (key := f"PC{axis}_{3 - axis}") in header:
            header[key] *= gain / gains[2 - axis]
