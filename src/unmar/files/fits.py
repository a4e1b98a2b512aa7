"""FITS files. Pictures become pages, and headers, tables and companion planes are kept."""

import gzip
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from unmar.errors import InputError
from unmar.files import fits_planes, wcs
from unmar.files.picture import Metadata, Picture, check_pages, check_size, places_of, stacked

SUFFIXES = ".fits", ".fit", ".fts"
COMPRESSED_SUFFIXES = tuple(f"{suffix}.gz" for suffix in SUFFIXES)
SIGNATURE, GZIP = b"SIMPLE", b"\x1f\x8b"
_RESTORED = "Restored by unmar"
_CHANNEL_AXES = "FREQ", "WAV", "AWAV", "ENER", "VELO", "VRAD", "VOPT", "ZOPT", "STOKES", "LAMBDA"
# Surface brightness, a temperature or a height does not depend on the size of a pixel.
_PER_AREA = re.compile(r"(?<![a-z])(sr|steradian|beam|arcsec|arcmin|deg)|^\s*(m?k|kelvin|k?m)\b")
_MOST_COPIED_BYTES, _MOST_COMPANIONS = 4 * 10**9, 16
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
            units, pages, found = list[Unit](), list[Picture](), list(found)
            companions = _companions(found)
            for number, unit in enumerate(found):
                if number in companions:
                    pages += _pages(unit, number, companions[number], units)
                    units.append(Unit(unit.header.tostring().encode(), unit.shape))
                elif unit.name != fits_planes.STD:  # That describes an earlier result.
                    start, stop = _span(unit)
                    again.seek(start)
                    units.append(Unit(again.read(stop - start).ljust(stop - start, b"\0")))
    return stacked(pages)


def write(file: BinaryIO, picture: Picture) -> None:
    from astropy.io import fits

    if picture.metadata.fits is not None:
        units = list(_units(picture))
    elif len({page.pixels.shape for page in picture.pages}) == 1:
        units = [fits.PrimaryHDU(_cube(picture.pages))]
    else:
        first, *others = (_cube([page]) for page in picture.pages)
        units = [fits.PrimaryHDU(first), *map(fits.ImageHDU, others)]
    if picture.metadata.fits is None and picture.metadata.history:
        _add_history(units[0].header, picture)
    if picture.metadata.fits is None and picture.metadata.std is not None:
        stds = [Picture(np.asarray(page.metadata.std)) for page in picture.pages]
        cubes = [_cube(stds)] if len(units) == 1 else [_cube([std]) for std in stds]
        units += [_errors(cube, units[0].header, n) for n, cube in enumerate(cubes, 1)]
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
    return is_plane and not fits_planes.is_companion(unit.header)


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


def _pages(unit: Any, number: int, companions: list[Any], kept: list[Unit]) -> list[Picture]:
    """The planes of a picture. Reading turns scaled and blank integers into true values and NaN."""
    planes = unit.data.reshape(-1, *unit.shape[-2:])
    variance = None
    if _RESTORED not in str(unit.header.get("HISTORY", "")):
        variance = fits_planes.variance(unit, companions)
    axes = "".join(_axis(unit.header, n) for n in range(len(unit.shape), 2, -1))
    metadata = Metadata(fits=kept, content="measurement", is_flux=_is_flux(unit.header))
    variances = [None] * len(planes) if variance is None else variance.reshape(planes.shape)
    places = places_of(axes, unit.shape[:-2], number)
    return [
        Picture(plane, replace(metadata, place=place, variance=stated))
        for plane, place, stated in zip(planes, places, variances, strict=True)
    ]


def _companions(units: list[Any]) -> dict[int, list[Any]]:
    """For each picture, the planes up to the next one and, if it has a version, those of that."""
    found, versions, following = dict[int, list[Any]](), dict[int, list[Any]](), list[Any]()
    for number, unit in enumerate(units):
        if _is_picture(unit):
            following = found[number] = []
        elif unit.is_image:
            following.append(unit)
            if "EXTVER" in unit.header:
                versions.setdefault(unit.ver, []).append(unit)
    for number, following in found.items():
        if "EXTVER" in (picture := units[number]).header:
            others = versions.get(picture.ver, [])[:_MOST_COMPANIONS]
            found[number] = [unit for unit in (*following, *others) if unit.ver == picture.ver]
    return found


def _axis(header: Any, number: int) -> str:
    """C if its planes are wavelengths, polarisations or colours, each with a noise of its own."""
    kind = str(header.get(f"CTYPE{number}", "")).upper()
    is_colour = not kind and header[f"NAXIS{number}"] <= 4
    return "C" if is_colour or kind.startswith(_CHANNEL_AXES) else "Q"


def _is_flux(header: Any) -> bool:
    return not _PER_AREA.search(str(header.get("BUNIT", "")).lower())


def check_scalable(units: list[Unit]) -> None:
    """Refuse coordinates that would be wrong for a larger image."""
    for header in map(_header, units):
        found = "an ASDF extension" if header.get("EXTNAME") == "ASDF" else wcs.obstacle(header)
        if found:
            raise InputError(
                f"its world coordinates ({found}) cannot follow a change of scale; "
                "restore it at its own size, and then reproject it"
            )


def _header(unit: Unit) -> Any:
    from astropy.io import fits

    return fits.Header.fromfile(io.BytesIO(unit.stored), padding=False)


def _units(picture: Picture) -> Iterator[Any]:
    from astropy.io import fits

    pages, units = iter(picture.pages), picture.metadata.fits
    groups = {
        number: [next(pages) for _ in range(prod(unit.shape[:-2]))]
        for number, unit in enumerate(units)
        if unit.shape
    }
    # What is known of the nearest picture of each size: the one before, or else the first.
    nearest = {units[number].shape[-2:]: group[0] for number, group in reversed(groups.items())}
    errors: list[Any] = []
    for number, unit in enumerate(units):
        # Tile compression would round floats again.
        kind = fits.ImageHDU if number else fits.PrimaryHDU
        if unit.shape is None:
            yield _copied(unit, kind, nearest)
            continue
        header, first = _header(unit), groups[number][0]
        nearest[unit.shape[-2:]], shape = first, (*unit.shape[:-2], *first.pixels.shape)
        wcs.rescale(header, _gains(first, unit.shape))
        if first.metadata.std is not None:
            std = np.stack([np.asarray(page.metadata.std) for page in groups[number]])
            errors.append(_errors(std.reshape(shape), header, len(errors) + 1))
        if first.pixels.dtype.kind == "f":
            header.remove("BLANK", ignore_missing=True)
        _add_history(header, first)
        yield kind(np.stack([page.pixels for page in groups[number]]).reshape(shape), header)
    yield from errors


def _copied(unit: Unit, kind: Any, pictures: dict[tuple[int, ...], Picture]) -> Any:
    """The unit as it was stored, unless it describes a picture whose size has changed."""
    from astropy.io import fits

    stored = fits.PrimaryHDU().header.tostring().encode() * (kind is fits.ImageHDU) + unit.stored
    found = fits.HDUList.fromstring(stored)[-1]
    # A header with no data may hold the coordinates that its extensions inherit.
    is_shared = found.is_image and not found.shape and len(pictures) == 1
    shape = next(iter(pictures)) if is_shared else found.shape[-2:] if found.is_image else ()
    if (page := pictures.get(shape)) and page.pixels.shape != shape:
        wcs.rescale(header := found.header.copy(), _gains(page, shape))
        if is_shared:
            return kind(None, header)
        size, is_flux = page.pixels.shape, page.metadata.is_flux
        return kind(fits_planes.resized(header, found.data, size, is_flux), header)
    as_stored = {"do_not_scale_image_data": True, "disable_image_compression": True}
    return fits.HDUList.fromstring(stored, **as_stored)[-1]


def _add_history(header: Any, page: Picture) -> None:
    for line in _RESTORED, *page.metadata.history:
        header.add_history(line.encode("ascii", "backslashreplace").decode())


def _gains(page: Picture, shape: tuple[int, ...]) -> list[float]:
    return np.divide(page.pixels.shape, shape[-2:])[::-1].tolist()


def _errors(std: np.ndarray, header: Any, version: int) -> Any:
    from astropy.io import fits

    unit = fits.ImageHDU(std, name=fits_planes.STD, ver=version)
    unit.header["UTYPE"] = "StdDevUncertainty", "95% interval: 1.96 of these each way"
    unit.header["SCIDATA"] = header.get("EXTNAME", "PRIMARY"), "the unit that this describes"
    if "BUNIT" in header:
        unit.header["BUNIT"] = header["BUNIT"]
    return unit
