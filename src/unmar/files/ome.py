"""OME-XML, which says where each page of a TIFF lies in its stack, and how large a pixel is."""

from collections.abc import Sequence
from typing import Any
from xml.dom import minidom
from xml.parsers.expat import ExpatError

import numpy as np

from unmar.files.picture import Picture, Place

_TYPES = {"float32": "float", "float64": "double"}
_LAYOUT = "Image", "Pixels", "Channel", "TiffData"


def read(text: bytes, count: int) -> tuple[bytes, list[Place]] | None:
    """XML for this file's pages alone, and their places. None if it does not account for them.

    One file of a set holds only some planes, which become a stack of their own.
    """
    try:
        if b"<!DOCTYPE" in text:
            return None
        root, places = _parsed(text), dict[int, Place]()
        for series, image in enumerate(_children(root, "Image")):
            (pixels,) = _children(image, "Pixels")
            held = _planes(pixels, root.getAttribute("UUID"), count)
            if not held:
                root.removeChild(image)
                continue
            numbers = _keep_only(pixels, list(held.values()))
            for page, (t, z, c) in held.items():
                places[page] = Place(series, numbers[0][t], numbers[1][z], numbers[2][c], True)
        if root.hasAttribute("UUID"):
            root.removeAttribute("UUID")
        return _serialised(root), [places[page] for page in range(count)]
    except ExpatError, LookupError, ValueError:
        return None


def written(text: bytes, pages: Sequence[Picture]) -> bytes:
    """The XML for these pages, with their size, type and order, and the size of their pixels."""
    root, groups = _parsed(text), dict[int, list[tuple[int, Place]]]()
    for number, page in enumerate(pages):
        place = page.metadata.place or Place()
        groups.setdefault(place.series, []).append((number, place))
    for image, (_, members) in zip(_children(root, "Image"), sorted(groups.items()), strict=False):
        (pixels,), values = _children(image, "Pixels"), pages[members[0][0]].pixels
        for axis, size in zip("YX", values.shape, strict=False):
            old = int(pixels.getAttribute(f"Size{axis}"))
            if old != size and (length := pixels.getAttribute(f"PhysicalSize{axis}")):
                pixels.setAttribute(f"PhysicalSize{axis}", repr(float(length) / (size / old)))
            pixels.setAttribute(f"Size{axis}", str(size))
        kind = _TYPES.get(values.dtype.name, values.dtype.name)
        for name in ["BigEndian", *["SignificantBits"] * (kind != pixels.getAttribute("Type"))]:
            if pixels.hasAttribute(name):
                pixels.removeAttribute(name)
        pixels.setAttribute("Type", kind)
        if values.shape[2:] > (1,):
            pixels.setAttribute("Interleaved", "true")
        following = next(iter(_children(pixels, "Plane")), None)
        for number, place in members:
            data = root.ownerDocument.createElement(pixels.tagName.replace("Pixels", "TiffData"))
            numbers = {"IFD": number, "FirstT": place.t, "FirstZ": place.z, "FirstC": place.c}
            for name, value in (numbers | {"PlaneCount": 1}).items():
                data.setAttribute(name, str(value))
            pixels.insertBefore(data, following)
    return _serialised(root)


def stripped(text: bytes) -> bytes:
    """Only the axes and the size of the pixels."""

    def prune(element: Any) -> None:
        for name in {"Name", "Creator"} & set(element.attributes.keys()):
            element.removeAttribute(name)
        for child in list(element.childNodes):
            if child.localName in _LAYOUT:
                prune(child)
            else:
                element.removeChild(child)

    prune(root := _parsed(text))
    return _serialised(root)


def _planes(pixels: Any, own: str, count: int) -> dict[int, tuple[int, ...]]:
    """The time, depth and channel of each page of this file that belongs to an image."""
    order = pixels.getAttribute("DimensionOrder")[:1:-1]
    sizes = {axis: int(pixels.getAttribute(f"Size{axis}")) for axis in "TZCYX"}
    for axis in "XY":
        float(pixels.getAttribute(f"PhysicalSize{axis}") or 1)
    sizes["C"] //= _samples(pixels)
    shape, held = [sizes[axis] for axis in order], {}
    for data in _children(pixels, "TiffData"):
        files = [
            uuid.firstChild.data.strip() for uuid in _children(data, "UUID") if uuid.firstChild
        ]
        if own and files and own not in files:
            continue
        page = int(data.getAttribute("IFD") or 0)
        planes = int(data.getAttribute("PlaneCount") or (1 if data.hasAttribute("IFD") else count))
        first = np.ravel_multi_index(
            [int(data.getAttribute(f"First{a}") or 0) for a in order], shape
        )
        for step in range(min(planes, count - page, int(np.prod(shape) - first))):
            if page + step in held:
                raise ValueError("a page is in two places")
            where = np.unravel_index(first + step, shape)
            held[page + step] = tuple(int(where[order.index(axis)]) for axis in "TZC")
    return held


def _keep_only(pixels: Any, held: list[tuple[int, ...]]) -> list[dict[int, int]]:
    """Drop what describes other planes. Returns the new number of each time, depth and channel."""
    numbers = [
        {old: new for new, old in enumerate(sorted(set(a)))} for a in zip(*held, strict=True)
    ]
    for axis, kept, samples in zip("TZC", numbers, (1, 1, _samples(pixels)), strict=True):
        pixels.setAttribute(f"Size{axis}", str(len(kept) * samples))
    unused = [x for c, x in enumerate(_children(pixels, "Channel")) if c not in numbers[2]]
    planes = set(held)
    for plane in _children(pixels, "Plane"):
        where = tuple(int(plane.getAttribute(f"The{axis}")) for axis in "TZC")
        unused += [plane] * (where not in planes)
        for axis, kept, old in zip("TZC", numbers, where, strict=True):
            plane.setAttribute(f"The{axis}", str(kept.get(old)))
    for element in *unused, *_children(pixels, "TiffData"):
        pixels.removeChild(element)
    return numbers


def _samples(pixels: Any) -> int:
    stated = (channel.getAttribute("SamplesPerPixel") for channel in _children(pixels, "Channel"))
    return max(int(next(stated, "") or 1), 1)


def _children(element: Any, name: str) -> list[Any]:
    return [child for child in element.childNodes if child.localName == name]


def _parsed(text: bytes) -> Any:
    return minidom.parseString(text).documentElement


def _serialised(root: Any) -> bytes:
    """A TIFF's text is ASCII, so µ is written as a character reference."""
    return b'<?xml version="1.0" encoding="UTF-8"?>' + root.toxml().encode(
        "ascii", "xmlcharrefreplace"
    )
