"""Reading TIFF files of any depth and any number of pages."""

from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import Image
from PIL.ExifTags import Base
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from unmar.errors import InputError
from unmar.files import hyperstacks, tiff_tags, xmp
from unmar.files.directories import Directories
from unmar.files.picture import (
    Picture,
    TiffLayout,
    check_pages,
    check_size,
    stacked,
    turned,
    upright,
)
from unmar.files.pillow import pixels_of

SIGNATURES = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"
_CUT_SHORT = "the file is cut short or damaged: some of its pages or rows are missing"


def read(path: Path) -> Picture:
    source, size = Directories(np.memmap(path, mode="r")), path.stat().st_size
    _check_chain(source)
    with tifffile.TiffFile(path) as file:
        pages = [page for page in (p.aspage() for p in file.pages) if not page.is_reduced]
        for page in pages:
            ends = np.add(page.dataoffsets, page.databytecounts[: len(page.dataoffsets)])
            if ends.max(initial=0) > size:
                raise InputError(_CUT_SHORT)
        # ImageJ and tifffile may describe only the first page of a stack.
        whole = file.series[0] if len(pages) == 1 and file.series[0].is_truncated else None
        counts = [(whole or page).size // max(page.size, 1) * page.imagedepth for page in pages]
        check_pages(sum(counts))
        # Four samples count as one pixel.
        sizes = [prod(page.shaped[2:4]) * -(-page.samplesperpixel // 4) for page in pages]
        check_size(sum(n * size for n, size in zip(counts, sizes, strict=True)))
        stated = (file.imagej_metadata or {}).get("images", 1)
        is_bare = len(pages) == 1 and pages[0].is_contiguous and sum(counts) < stated
        if is_bare and pages[0].dataoffsets[0] + stated * pages[0].nbytes > size:
            raise InputError(_CUT_SHORT)
        pictures: list[Picture] = []
        for page in pages:
            if _is_mask(page) and pictures:
                pictures[-1] = _masked(pictures[-1], page)
            else:
                pictures += _pictures(path, source, page, whole)
        text = source.tags(source.first).get(Base.ImageDescription)
        if text and pictures:
            pictures = hyperstacks.placed(file, text.values.tobytes().rstrip(b"\0"), pictures)
    return stacked(pictures)


def _check_chain(source: Directories) -> None:
    """tifffile takes a broken link from one page to the next for the end of the file."""
    offset: int | None = source.first
    seen = set()
    while offset != 0:
        if offset is None or offset in seen:
            raise InputError(_CUT_SHORT)
        seen.add(offset)
        check_pages(len(seen))
        offset = source.following(offset)


def _is_mask(page: tifffile.TiffPage) -> bool:
    return page.is_mask or page.photometric == PHOTOMETRIC.MASK


def _masked(picture: Picture, page: tifffile.TiffPage) -> Picture:
    shown = page.asarray().reshape(page.imagelength, page.imagewidth) > 0
    shown = upright(shown, page.tags.valueof(Base.Orientation, 1))
    layout = replace(picture.metadata.tiff, mask=shown)
    return replace(picture, metadata=replace(picture.metadata, tiff=layout))


def _pictures(
    path: Path, source: Directories, page: tifffile.TiffPage, series: Any
) -> list[Picture]:
    most = 4 + (page.photometric == PHOTOMETRIC.SEPARATED)
    if page.samplesperpixel > most and page.photometric != PHOTOMETRIC.MINISBLACK:
        raise InputError(f"has {page.samplesperpixel} samples a pixel; save them as pages")
    ours = [PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB]
    bits = int(np.max(page.bitspersample))
    ours += [PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.SEPARATED] * (bits > 8 or bool(page.extrasamples))
    keeps_layout = page.shaped[0] == 1 and series is None and page.imagedepth == 1
    if page.photometric not in ours or (bits < 8 and page.photometric != PHOTOMETRIC.RGB):
        if bits > 8:
            raise InputError("a TIFF of more than 8 bits must be grey, RGB or CMYK")
        with Image.open(path, formats=["TIFF"]) as image:
            image.seek(page.index)
            image.load()  # This turns it upright.
            planes, is_upright, keeps_layout = [pixels_of(image)], True, False
    else:
        stored = (series or page).asarray().reshape(-1, *page.shaped)
        stored = stored.swapaxes(1, -1) if page.shaped[0] > 1 else stored
        stored = stored.reshape(-1, page.imagelength, page.imagewidth, page.samplesperpixel)
        planes, is_upright = [_as_light(plane, page) for plane in stored], False
    is_ink, tags = page.photometric == PHOTOMETRIC.SEPARATED, source.tags(page.offset)
    metadata = tiff_tags.described(
        source, page.offset, keeps_layout and not is_ink and not page.is_ome
    )
    stated = tags[Base.Orientation].number if Base.Orientation in tags else None
    orientation = 1 if is_upright else stated or xmp.orientation(metadata.xmp) or 1
    layout = replace(
        _layout(page, planes[0]),
        no_data=tiff_tags.no_data(tags),
        tags=tiff_tags.carried(tags),
        shape=upright(planes[0], orientation).shape[:2],
    )
    profile = None if is_ink else tags.get(Base.InterColorProfile)
    in_inches = page.resolutionunit != tifffile.RESUNIT.NONE and Base.XResolution in tags
    metadata = replace(
        metadata,
        icc_profile=profile.values.tobytes() if profile else None,
        dpi=page.get_resolution("inch") if in_inches else None,
        tiff=layout,
    )
    first = turned(planes[0], metadata, orientation)
    others = replace(first.metadata, exif=None, xmp=None, iptc=None, tiff=replace(layout, tags={}))
    return [first, *(Picture(upright(plane, orientation), others) for plane in planes[1:])]


def _layout(page: tifffile.TiffPage, pixels: np.ndarray) -> TiffLayout:
    """How to label the samples again, where that is not as grey or RGB with alpha."""
    is_grey = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
    count = np.atleast_3d(pixels).shape[2] - (1 if is_grey else 3)
    kinds = [*page.extrasamples, *[EXTRASAMPLE.UNSPECIFIED] * count][: max(count, 0)]
    extras = tuple(int(EXTRASAMPLE.UNASSALPHA if kind else kind) for kind in kinds)
    is_labelled = len(extras) > 1 or EXTRASAMPLE.UNSPECIFIED in (extras and page.extrasamples)
    is_negative = page.photometric == PHOTOMETRIC.MINISWHITE and pixels.dtype.kind != "u"
    photometric = "minisblack" if is_grey and is_labelled else None
    white = None
    if pixels.dtype == np.uint16:
        stated = int(np.max(page.tags.valueof(Base.MaxSampleValue, 0)))
        depths = 2 ** int(np.max(page.bitspersample)) - 1, stated
        # MaxSampleValue is also used for the largest value that happens to occur.
        white = next((n for n in depths if pixels.max() <= n < 65535 and not n & n + 1), None)
    return TiffLayout(
        "miniswhite" if is_negative else photometric, extras if is_labelled else None, white or None
    )


def _as_light(samples: np.ndarray, page: tifffile.TiffPage) -> np.ndarray:
    """Grey or RGB, not multiplied by alpha. Only unsigned values have a white to count from."""
    full = 1 if samples.dtype.kind == "f" else np.iinfo(samples.dtype).max
    values: Any = samples
    if page.photometric == PHOTOMETRIC.MINISWHITE and samples.dtype.kind == "u":
        full = 2**page.bitspersample - 1
        values = np.dstack([full - samples[..., :1], samples[..., 1:]])
    elif page.photometric == PHOTOMETRIC.SEPARATED:
        colours = (full - samples[..., :3]) * (1 - samples[..., 3:4] / full)
        values = np.dstack([colours, samples[..., 4:]])
    elif page.extrasamples[:1] == (EXTRASAMPLE.ASSOCALPHA,):
        colours, others = np.split(samples, [-len(page.extrasamples)], axis=2)
        alpha = others[..., :1]
        values = np.dstack([colours * (full / np.where(alpha > 0, alpha, full)), others])
    if values is not samples and full != 1:
        values = values.round().clip(0, full)
    return values.astype(samples.dtype, copy=False)[..., 0 if values.shape[2] == 1 else slice(None)]
