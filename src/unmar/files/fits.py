"""FITS files. Every image is restored plane by plane, and headers and tables are kept."""

from collections.abc import Iterator
from math import prod
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from unmar.errors import InputError
from unmar.files.picture import Metadata, Picture, check_size, stacked

SUFFIXES = ".fits", ".fit", ".fts"
# These extensions hold flags and errors for the image beside them, not pictures.
_NOT_PICTURES = "DQ", "MASK", "FLAGS", "ERR", "VAR", "IVAR", "UNCERT", "WHT", "WEIGHT", "CTX"


def read(path: Path) -> Picture:
    from astropy.io import fits

    with fits.open(path, memmap=False) as units:
        check_size(sum(prod(unit.shape) for unit in units if _is_picture(unit)))
        # Reading the data turns scaled and blank integers into physical values and NaN.
        kept = [(type(unit), unit.data, unit.header, _is_picture(unit)) for unit in units]
    planes = [
        plane
        for _, data, _, is_picture in kept
        if is_picture
        for plane in data.reshape(-1, *data.shape[-2:])
    ]
    layout = [(kind, d.shape if used else d, header, used) for kind, d, header, used in kept]
    metadata = Metadata(fits=layout)
    return stacked([Picture(plane, metadata) for plane in planes])


def write(file: BinaryIO, picture: Picture) -> None:
    from astropy.io import fits

    if picture.metadata.fits is None:
        if len({page.pixels.shape for page in picture.pages}) > 1:
            raise InputError("only a FITS input can be written as FITS pages of different sizes")
        planes = [np.moveaxis(np.atleast_3d(page.pixels), 2, 0) for page in picture.pages]
        data = np.stack(planes)
        units = [
            fits.PrimaryHDU(data.reshape([n for n in data.shape[:2] if n > 1] + [*data.shape[2:]]))
        ]
    else:
        units = list(_units(picture))
    fits.HDUList(units).writeto(file, output_verify="silentfix+ignore", checksum=True)


def _is_picture(unit: Any) -> bool:
    return unit.is_image and len(unit.shape) >= 2 and unit.name not in _NOT_PICTURES


def _units(picture: Picture) -> Iterator[Any]:
    from astropy.io import fits

    pages = iter(picture.pages)
    for kind, content, header, is_picture in picture.metadata.fits:
        header = header.copy()
        if is_picture:
            planes = np.stack([next(pages).pixels for _ in range(prod(content[:-2]))])
            content = planes.reshape(*content[:-2], *planes.shape[1:])
            _rescale(header, picture.metadata.scale)
            header.add_history("Restored by unmar")
        # Tile compression would round floats again.
        yield (fits.ImageHDU if kind is fits.CompImageHDU else kind)(content, header)


def _rescale(header: Any, scale: int) -> None:
    """Keep the linear world coordinates true for pixels that are `scale` times smaller."""
    for axis in "12" * (scale > 1):
        if f"CRPIX{axis}" in header:
            header[f"CRPIX{axis}"] = scale * (header[f"CRPIX{axis}"] - 0.5) + 0.5
        for key in {f"CDELT{axis}", f"CD1_{axis}", f"CD2_{axis}"} & set(header):
            header[key] /= scale
