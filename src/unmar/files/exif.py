"""EXIF blocks, which are edited in place: maker notes hold offsets that a rewrite would break.

A block here starts at its TIFF header.
"""

import io
import struct
from dataclasses import replace
from fractions import Fraction

from PIL.ExifTags import IFD, Base

from unmar.files.directories import LONG, RATIONAL, SHORT, Directories, Tag, Tree, append, point

PREFIX = b"Exif\0\0"
RESOLUTION = Base.XResolution, Base.YResolution, Base.ResolutionUnit
# The tags of a first directory that describe the photograph rather than the file.
DESCRIPTIVE = frozenset(
    {Base.ImageDescription, Base.Make, Base.Model, Base.DateTime, Base.Artist, Base.Copyright}
    | {Base.XPTitle, Base.XPComment, Base.XPAuthor, Base.XPKeywords, Base.XPSubject}
    | {Base.Rating, Base.RatingPercent, Base.DocumentName, Base.HostComputer, *RESOLUTION}
)
_HEADERS = {"<": b"II*\0", ">": b"MM\0*"}
_THUMBNAILS = (Base.JpegIFOffset, Base.JpegIFByteCount), (Base.StripOffsets, Base.StripByteCounts)
_DENSITIES = (
    (Base.XResolution, Base.YResolution),
    (Base.FocalPlaneXResolution, Base.FocalPlaneYResolution),
)
_MOST_DENSITY = Fraction(2**32 - 1)
# A maker note keeps its offset, so a block must reach that far.
_FARTHEST_MAKER_NOTE = 2**18


def block(data: bytes | None) -> bytes | None:
    """The block in what a container holds, or None if that is zeroed or is not EXIF."""
    data = data or b""
    starts = [at for header in _HEADERS.values() if (at := data.find(header, 0, 24)) >= 0]
    return data[min(starts) :] if starts else None


def orientation(data: bytes | None) -> int | None:
    tag = _tags(data or b"").get(Base.Orientation)
    return tag.number if tag else None


def is_from_camera(data: bytes | None) -> bool:
    """Whether it holds a photograph's exposure. Microscopes also state a make and a model."""
    return bool(
        data and {Base.FNumber, Base.ISOSpeedRatings, Base.FocalLength} & _tags(data).keys()
    )


def is_adobe_rgb(data: bytes | None) -> bool:
    """Cameras say so by the interoperability index, and embed no profile."""
    source = Directories(data or b"")
    index = _linked(source, _linked(source, source.tags(source.first), IFD.Exif), IFD.Interop)
    return 1 in index and index[1].values.tobytes().startswith(b"R03")


def upright(data: bytes, is_transposed: bool) -> bytes:
    """The block for pixels that have been turned upright, less the thumbnail of the old ones."""
    data, changes = _without_thumbnail(data), dict[int, Tag]()
    tags = _tags(data)
    if Base.Orientation in tags:
        changes[Base.Orientation] = Tag.of(SHORT, 1)
    for across, down in _DENSITIES * is_transposed:
        if across in tags and down in tags:
            changes |= {across: tags[down], down: tags[across]}
    return _changed(data, changes)


def without_orientation(data: bytes) -> bytes:
    source = Directories(data)
    if (tag := source.tags(source.first).get(Base.Orientation)) is None:
        return data
    start, link = source.first + 2, source.link(source.first)
    count = struct.pack(source.order + "H", (link - start) // 12 - 1)
    entries = data[start : tag.entry] + data[tag.entry + 12 : link]
    return data[: source.first] + count + entries + bytes(16) + data[link + 4 :]


def resized(data: bytes, shape: tuple[int, ...], scale: float) -> bytes:
    """The block for pixels of that shape, which are `scale` times as dense."""
    tags, changes = _tags(data), dict[int, Tag]()
    sides = (Base.ImageLength, Base.ExifImageHeight), (Base.ImageWidth, Base.ExifImageWidth)
    for side, codes in zip(shape[:2], sides, strict=True):
        changes |= {c: Tag.of(LONG, side) for c in codes if c in tags and tags[c].number != side}
    for code in (code for pair in _DENSITIES for code in pair if code in tags and scale != 1):
        if tags[code].kind == RATIONAL and tags[code].values.size == 2 and tags[code].values[1]:
            density = min(Fraction(*tags[code].values.tolist()) * Fraction(scale), _MOST_DENSITY)
            ratio = density.limit_denominator(max(2**31 // int(density + 1), 1))
            changes[code] = Tag.of(RATIONAL, ratio.as_integer_ratio())
    return _changed(data, changes)


def description(source: Directories, offset: int, with_maker_note: bool) -> Tree:
    """The tags that describe the photograph, for another file. A maker note must not be moved."""
    first = source.tags(offset)
    photo = _linked(source, first, IFD.Exif)
    note = photo.pop(IFD.MakerNote, None)
    details = _detached(photo)
    if note and with_maker_note and 8 <= (note.at or 0) <= _FARTHEST_MAKER_NOTE:
        details[IFD.MakerNote] = note
    if details.pop(IFD.Interop, None) and (interop := _linked(source, photo, IFD.Interop)):
        details[IFD.Interop] = _detached(interop)
    tree = _detached({code: tag for code, tag in first.items() if code in DESCRIPTIVE})
    branches = {IFD.Exif: details, IFD.GPSInfo: _detached(_linked(source, first, IFD.GPSInfo))}
    return tree | {code: branch for code, branch in branches.items() if branch}


def maker_note(tree: Tree) -> Tag | None:
    details = tree.get(IFD.Exif)
    note = details.get(IFD.MakerNote) if isinstance(details, dict) else None
    return note if isinstance(note, Tag) else None


def built(tree: Tree, order: str) -> bytes | None:
    """A block of a TIFF's `description`."""
    file = io.BytesIO(_HEADERS[order] + bytes(4))
    if note := maker_note(tree):
        file.seek(note.at or 0)
        file.write(note.content(order))
    point(file, order, 4, append(file, order, tree))
    return file.getvalue() if tree else None


def _linked(source: Directories, parent: dict[int, Tag], code: int) -> dict[int, Tag]:
    return source.tags(parent[code].number) if code in parent else {}


def _detached(tags: dict[int, Tag]) -> Tree:
    return {code: tag.detached() for code, tag in tags.items()}


def _tags(data: bytes) -> dict[int, Tag]:
    """Those of the first directory and the EXIF directory, whose numbers do not clash."""
    source = Directories(data)
    first = source.tags(source.first)
    return _linked(source, first, IFD.Exif) | first


def _changed(data: bytes, changes: dict[int, Tag]) -> bytes:
    tags, order, file = _tags(data), Directories(data).order, io.BytesIO(data)
    for code, new in changes.items():
        old = tags[code]
        if new.values.nbytes > 4 and new.values.nbytes == old.values.nbytes:
            file.seek(old.at or 0)
            file.write(new.content(order))
            new = replace(new, at=old.at)
        file.seek(old.entry)
        file.write(new.packed(code, order, new.at or 0))
    return file.getvalue()


def _without_thumbnail(data: bytes) -> bytes:
    source, edited = Directories(data), bytearray(data)
    if not (second := source.following(source.first)):
        return data
    preview, link = source.tags(second), source.link(source.first)
    first = source.tags(source.first)
    photo, place = _linked(source, first, IFD.Exif), _linked(source, first, IFD.GPSInfo)
    live = [*first.values(), *photo.values(), *place.values()]
    live += _linked(source, photo, IFD.Interop).values()
    for starts, sizes in (pair for pair in _THUMBNAILS if preview.keys() >= set(pair)):
        if preview[starts].number is not None and preview[sizes].number is not None:
            places = preview[starts].values.tolist(), preview[sizes].values.tolist()
            for start, size in zip(*places, strict=False):
                edited[start : start + size] = bytes(len(edited[start : start + size]))
    # A wrong length must not erase anything else.
    spans = [(0, 8), (source.first, link + 4), *((tag.entry - 2, tag.entry + 16) for tag in live)]
    spans += [(tag.at or 0, (tag.at or 0) + tag.values.nbytes) for tag in live]
    for start, stop in spans:
        edited[start:stop] = data[start:stop]
    edited[link : link + 4] = bytes(4)
    return bytes(edited[: max(len(edited.rstrip(b"\0")), *(stop for _, stop in spans))])
