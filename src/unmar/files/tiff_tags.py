"""Which tags of a TIFF page are carried to its result, and how they follow a change of size."""

from contextlib import suppress

import numpy as np
from PIL.ExifTags import Base

from unmar.files import exif
from unmar.files.directories import ASCII, DOUBLE, LONG, SHORT, Directories, Tag, Tree
from unmar.files.picture import Metadata, Picture

_PIXEL_SCALE, _TIE_POINTS, _TRANSFORMATION, _GEO_KEYS, _GEO_NUMBERS = (
    33550,
    33922,
    34264,
    34735,
    34736,
)
_NO_DATA, _RATIONAL_POLYNOMIALS, _IMAGEJ = 42113, 50844, (50838, 50839)
# Any text is carried too. Other private tags may hold offsets into the old file.
_CARRIED = frozenset(
    {_PIXEL_SCALE, _TIE_POINTS, _TRANSFORMATION, _GEO_KEYS, _GEO_NUMBERS, _RATIONAL_POLYNOMIALS}
    | {Base.WhitePoint, Base.PrimaryChromaticities, Base.PageNumber, *_IMAGEJ}
)
_NOT_CARRIED = exif.DESCRIPTIVE | {Base.Software, Base.XMLPacket, Base.InkNames, _NO_DATA}
_RASTER_TYPE, _PIXEL_IS_POINT = 1025, 2


def described(source: Directories, offset: int, keeps_layout: bool = True) -> Metadata:
    """The EXIF, XMP and IPTC of a page."""
    tree, tags = exif.description(source, offset, offset == source.first), source.tags(offset)
    if not keeps_layout:
        _drop_layout(tree)
    packet, iptc = (
        tags[code].values.tobytes() if code in tags else None
        for code in (Base.XMLPacket, Base.IPTCNAA)
    )
    return Metadata(exif=exif.built(tree, source.order), xmp=packet, iptc=iptc)


def carried(tags: dict[int, Tag]) -> dict[int, Tag]:
    return {
        code: tag.detached()
        for code, tag in tags.items()
        if code in _CARRIED or (tag.kind == ASCII and code not in _NOT_CARRIED)
    }


def no_data(tags: dict[int, Tag]) -> float | None:
    with suppress(KeyError, ValueError):
        return float(tags[_NO_DATA].values.tobytes().strip(b"\0"))
    return None


def to_write(page: Picture, is_first: bool) -> Tree:
    """All that a page's directory holds besides the layout of its samples."""
    metadata, layout = page.metadata, page.metadata.tiff
    source = Directories(metadata.exif or b"")
    tree, tags = exif.description(source, source.first, is_first), layout.tags
    unit = tree.get(Base.ResolutionUnit)
    if metadata.dpi and not (isinstance(unit, Tag) and unit.number == 3):  # Centimetres stay.
        tree = {code: tag for code, tag in tree.items() if code not in exif.RESOLUTION}
    if layout.shape not in (None, page.pixels.shape[:2]):
        _drop_layout(tree)
        tags = _resized(tags, np.divide(page.pixels.shape[:2], layout.shape)[::-1])
    tree |= tags
    if metadata.xmp:
        tree[Base.XMLPacket] = Tag.of(1, np.frombuffer(metadata.xmp, np.uint8))
    if metadata.iptc:
        words = metadata.iptc + bytes(-len(metadata.iptc) % 4)
        tree[Base.IPTCNAA] = Tag(LONG, np.frombuffer(words, source.order + "u4"))
    if layout.no_data is not None:
        tree[_NO_DATA] = Tag.of(ASCII, list(b"%.17g\0" % layout.no_data))
    if layout.white:
        tree[Base.MaxSampleValue] = Tag.of(SHORT, [layout.white] * page.channels)
    return tree


def _drop_layout(tree: Tree) -> None:
    """Descriptions by tifffile and OME state the size and order of the samples."""
    tag = tree.get(Base.ImageDescription)
    text = tag.values.tobytes() if isinstance(tag, Tag) else b""
    if text.startswith(b'{"shape"') or b"<OME" in text:
        del tree[Base.ImageDescription]


def _resized(tags: dict[int, Tag], gains: np.ndarray) -> dict[int, Tag]:
    """Keep the picture on the same ground, with `gains` times as many columns and rows."""
    keys = tags[_GEO_KEYS].values.tolist() if _GEO_KEYS in tags else []
    is_point = dict(zip(keys[4::4], keys[7::4], strict=False)).get(_RASTER_TYPE) == _PIXEL_IS_POINT
    # A new raster position is gains * old + shifts.
    shifts = (gains - 1) / 2 * is_point
    values = {code: tags[code].values.astype(float) for code in tags.keys() & _CARRIED}
    changed = {}
    if len(steps := values.get(_PIXEL_SCALE, np.empty(0))) >= 2:
        changed[_PIXEL_SCALE] = [*steps[:2] / gains, *steps[2:]]
    if (points := values.get(_TIE_POINTS, np.empty(1))).size % 6 == 0:
        points = points.reshape(-1, 6)
        changed[_TIE_POINTS] = list(np.hstack([points[:, :2] * gains + shifts, points[:, 2:]]))
    if (matrix := values.get(_TRANSFORMATION, np.empty(0))).size == 16:
        back = np.diag([*1 / gains, 1, 1])
        back[:2, 3] = -shifts / gains
        changed[_TRANSFORMATION] = list(matrix.reshape(4, 4) @ back)
    if (terms := values.get(_RATIONAL_POLYNOMIALS, np.empty(0))).size == 92:
        # The offsets and scales of line and sample, which count from the first pixel's centre.
        terms[2:4] = (terms[2:4] + 0.5) * gains[::-1] - 0.5
        terms[7:9] *= gains[::-1]
        changed[_RATIONAL_POLYNOMIALS] = list(terms)
    return tags | {code: Tag.of(DOUBLE, numbers) for code, numbers in changed.items()}
