"""The axes of a TIFF's pages, as OME, ImageJ and tifffile describe them."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from math import prod

import numpy as np
import tifffile
from PIL.ExifTags import Base

from unmar.files import ome
from unmar.files.directories import ASCII, RATIONAL, SHORT, Tag, Tree
from unmar.files.picture import Metadata, Picture, Place, places_of


@dataclass(frozen=True)
class Hyperstack:
    """The description on a first page, in a `dialect`: "ome", "imagej" or "tifffile".

    ImageJ states the size of a pixel by a `resolution` (x, y), which is for pages of `shape`.
    """

    dialect: str
    text: bytes
    resolution: tuple[float, float] | None = None
    shape: tuple[int, ...] = ()

    def stripped(self) -> Hyperstack:
        """Only the axes and the size of the pixels."""
        if self.dialect == "ome":
            return replace(self, text=ome.stripped(self.text))
        if self.dialect == "imagej":
            keys = (
                rb"ImageJ|images|channels|slices|frames|hyperstack|mode|\w?unit|spacing|finterval"
            )
            lines = re.findall(rb"^(?:%s)=.*\n?" % keys, self.text, re.MULTILINE)
            return replace(self, text=b"".join(lines))
        about = json.loads(self.text)
        return replace(self, text=json.dumps({k: about[k] for k in ("shape", "axes")}).encode())

    def tags(self, pages: Sequence[Picture]) -> Tree:
        """What the first of these pages must say."""
        text, shape, tree = self.text, pages[0].pixels.shape, Tree()
        if self.dialect == "ome":
            text = ome.written(text, pages)
        elif self.dialect == "tifffile":
            about = json.loads(text)
            text = json.dumps(about | {"shape": [*about["shape"], *shape]}).encode()
        elif self.resolution:
            gains = np.divide(shape[:2], self.shape)[::-1]
            for code, density in zip(
                (Base.XResolution, Base.YResolution), gains * self.resolution, strict=True
            ):
                ratio = Fraction(min(density, 2**31)).limit_denominator(
                    max(2**31 // int(density + 1), 1)
                )
                tree[code] = Tag.of(RATIONAL, ratio.as_integer_ratio())
            tree[Base.ResolutionUnit] = Tag.of(SHORT, tifffile.RESUNIT.NONE)
        return tree | {Base.ImageDescription: Tag.of(ASCII, np.frombuffer(text + b"\0", np.uint8))}


def placed(file: tifffile.TiffFile, text: bytes, pages: list[Picture]) -> list[Picture]:
    """The pages with their places, if the description `text` accounts for them all."""
    stack, places, is_measured = None, None, file.is_ome
    if file.is_ome:
        if found := ome.read(text, len(pages)):
            stack, places = Hyperstack("ome", found[0]), found[1]
    elif about := file.imagej_metadata:
        sizes = [about.get(name, 1) for name in ("frames", "slices", "channels")]
        if all(isinstance(n, int) and n > 0 for n in sizes) and prod(sizes) in (1, len(pages)):
            first = file.pages.first
            is_bare = first.resolutionunit == tifffile.RESUNIT.NONE and min(first.resolution) > 0
            stack = Hyperstack(
                "imagej", text, first.resolution if is_bare else None, pages[0].pixels.shape[:2]
            )
            places = places_of("TZC", sizes) if prod(sizes) == len(pages) else None
        is_measured = about.get("unit", "inch") not in ("inch", "pixel") or sizes[1] != 1
    elif file.is_shaped and text.startswith(b"{") and len(file.series) == 1:
        series = file.series[0]
        leading = [(a, n) for a, n in zip(series.axes, series.shape, strict=True) if a not in "YXS"]
        axes, sizes = "".join(a for a, _ in leading), [n for _, n in leading]
        if prod(sizes) == len(pages) > 1:
            about = {"shape": sizes, "axes": axes + "YXS"[: pages[0].pixels.ndim]}
            stack = Hyperstack("tifffile", json.dumps(json.loads(text) | about).encode())
            places, is_measured = places_of(axes, sizes), bool({"Z", "C"} & set(axes))

    def described(metadata: Metadata, place: Place | None) -> Metadata:
        layout = replace(metadata.tiff, hyperstack=stack)
        content = "measurement" if is_measured else metadata.content
        return replace(metadata, tiff=layout, place=place, content=content)

    return [
        replace(page, metadata=described(page.metadata, places[n] if places else None))
        for n, page in enumerate(pages)
    ]
