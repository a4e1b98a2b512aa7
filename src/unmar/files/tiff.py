"""TIFF files of any depth and any number of pages."""

import struct
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import tifffile
from PIL import ExifTags, Image, TiffImagePlugin
from tifffile import PHOTOMETRIC

from unmar.errors import InputError
from unmar.files.picture import Metadata, Picture, check_size, stacked, upright
from unmar.files.pillow import from_pillow

_TAGS = ExifTags.Base
_TEXTS = (
    _TAGS.ImageDescription,
    _TAGS.Make,
    _TAGS.Model,
    _TAGS.DateTime,
    _TAGS.Artist,
    _TAGS.Copyright,
)
_DIRECTORIES = ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo


def read(path: Path) -> Picture:
    with tifffile.TiffFile(path) as file:
        pages = [page for page in (p.aspage() for p in file.pages) if not page.is_reduced]
        # ImageJ and tifffile may describe only the first page of a stack.
        whole = file.series[0] if len(pages) == 1 and file.series[0].is_truncated else None
        sizes = [part.size // pages[0].samplesperpixel for part in ([whole] if whole else pages)]
        check_size(sum(sizes))
        pictures = [picture for page in pages for picture in _pictures(path, page, whole)]
    first = replace(pictures[0], metadata=replace(pictures[0].metadata, exif=_exif(path)))
    return stacked([first, *pictures[1:]])


def write(file: BinaryIO, picture: Picture, software: str) -> None:
    exif = Image.Exif()
    exif.load(picture.metadata.exif or b"")
    directories = {code: exif.get_ifd(code) for code in _DIRECTORIES if exif.get_ifd(code)}
    texts = {code: exif[code].encode() for code in _TEXTS if isinstance(exif.get(code), str)}
    description = texts.pop(_TAGS.ImageDescription, b"")
    # tifffile will not write links to EXIF directories, so tags numbered one less hold their place.
    tags: list[Any] = [(code, "s", 0, text, True) for code, text in texts.items()]
    tags += [(code - 1, "I", 1, 0, True) for code in directories]
    with tifffile.TiffWriter(file, byteorder="<") as writer:
        for page in picture.pages:
            channels = np.atleast_3d(page.pixels).shape[2]
            writer.write(
                page.pixels.reshape(page.pixels.shape[:2]) if channels == 1 else page.pixels,
                photometric="rgb" if channels > 2 else "minisblack",
                planarconfig="contig" if channels > 1 else None,
                extrasamples=None if channels % 2 else ["unassalpha"],
                compression="zlib",
                compressionargs={"level": 1},
                software=software,
                # Descriptions by ImageJ and OME state the size.
                description=description if description and page.metadata.scale == 1 else None,
                iccprofile=page.metadata.icc_profile,
                resolution=page.metadata.dpi,
                extratags=tags,
                metadata=None,
            )
            tags, description = [], b""
    for code, entries in directories.items():
        _link(file, code, entries)


def _pictures(path: Path, page: tifffile.TiffPage, series: Any) -> list[Picture]:
    ours = [PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB]
    bits = int(np.max(page.bitspersample))
    ours += [PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.SEPARATED] * (bits > 8 or bool(page.extrasamples))
    if page.photometric not in ours or (bits < 8 and page.photometric != PHOTOMETRIC.RGB):
        if bits > 8:
            raise InputError("a TIFF of more than 8 bits must be grey, RGB or CMYK")
        with Image.open(path) as image:
            image.seek(page.index)
            image.load()
            return [from_pillow(image)]
    planes = (series or page).asarray().reshape(-1, *page.shaped).swapaxes(1, -1)
    planes = planes if page.shaped[0] > 1 else planes.swapaxes(1, -1)
    planes = planes.reshape(-1, page.imagelength, page.imagewidth, page.samplesperpixel)
    in_inches = page.resolutionunit != tifffile.RESUNIT.NONE
    profile = None if page.photometric == PHOTOMETRIC.SEPARATED else page.iccprofile
    metadata = Metadata(profile, dpi=page.get_resolution("inch") if in_inches else None)
    orientation = page.tags.valueof(_TAGS.Orientation, 1)
    return [Picture(upright(_as_light(plane, page), orientation), metadata) for plane in planes]


def _as_light(samples: np.ndarray, page: tifffile.TiffPage) -> np.ndarray:
    """Grey or RGB with black at zero, and not multiplied by alpha."""
    full = 1 if samples.dtype.kind == "f" else np.iinfo(samples.dtype).max
    values: Any = samples
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        full = 1 if full == 1 else 2**page.bitspersample - 1
        values = np.dstack([full - samples[..., :1], samples[..., 1:]])
    elif page.photometric == PHOTOMETRIC.SEPARATED:
        colours = (full - samples[..., :3]) * (1 - samples[..., 3:4] / full)
        values = np.dstack([colours, samples[..., 4:]])
    elif page.extrasamples[:1] == (tifffile.EXTRASAMPLE.ASSOCALPHA,):
        alpha = samples[..., -1:]
        values = np.dstack([samples[..., :-1] * (full / np.where(alpha > 0, alpha, full)), alpha])
    if values is not samples and full != 1:
        values = values.round().clip(0, full)
    return values.astype(samples.dtype, copy=False)[..., 0 if values.shape[2] == 1 else slice(None)]


def _exif(path: Path) -> bytes | None:
    """The tags that describe the photograph rather than the file."""
    found, kept = Image.Exif(), Image.Exif()
    with path.open("rb") as file:
        header = file.read(16)
        file.seek(0)
        if b"+" in header[2:4]:  # Pillow's EXIF reader does not take BigTIFF.
            return None
        found.load_from_fp(file)
        kept.update({code: found[code] for code in _TEXTS if code in found})
        kept.update({code: found.get_ifd(code) for code in _DIRECTORIES if code in found})
        if str(kept.get(_TAGS.ImageDescription)).startswith('{"shape"'):
            del kept[_TAGS.ImageDescription]
        return kept.tobytes() if kept else None


def _link(file: BinaryIO, code: int, entries: dict[int, Any]) -> None:
    """Append an EXIF directory, and turn its placeholder into the link to it."""
    file.seek(0)
    place = tifffile.TiffFile(file).pages.first.tags[code - 1].offset
    end = file.seek(0, 2)
    directory = TiffImagePlugin.ImageFileDirectory_v2(prefix=b"II", group=code)
    # These two hold offsets into the old file.
    stale = ExifTags.IFD.Interop, ExifTags.IFD.MakerNote
    directory.update({tag: value for tag, value in entries.items() if tag not in stale})
    file.write(bytes(end % 2) + directory.tobytes(end + end % 2))
    file.seek(place)
    file.write(struct.pack("<HHII", code, 4, 1, end + end % 2))
