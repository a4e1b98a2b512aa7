"""An image in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

import numpy as np

from unmar.blind.jpeg import Compression
from unmar.errors import InputError

MOST_PIXELS = 175_000_000


@dataclass(frozen=True)
class Metadata:
    """What a file says about its pixels.

    `compression` is set for JPEG files only. `fits` is a FITS file's list of units, and `scale` is
    how many times larger the pixels are than these describe.
    """

    icc_profile: bytes | None = None
    exif: bytes | None = None
    dpi: tuple[float, float] | None = None
    compression: Compression | None = None
    fits: Any = None
    scale: int = 1

    def restored(self, scale: int) -> "Metadata":
        dpi = self.dpi and (scale * self.dpi[0], scale * self.dpi[1])
        return replace(self, compression=None, dpi=dpi, scale=self.scale * scale)


@dataclass(frozen=True)
class Picture:
    """Upright pixels, (height, width) or (height, width, channels), in the file's own type.

    The first page of a stack holds the others in `rest`.
    """

    pixels: np.ndarray
    metadata: Metadata = field(default_factory=Metadata)
    rest: tuple["Picture", ...] = ()

    @property
    def pages(self) -> list["Picture"]:
        return [replace(self, rest=()), *self.rest]


def stacked(pages: Sequence[Picture]) -> Picture:
    if not pages:
        raise InputError("holds no image")
    return replace(pages[0], rest=tuple(pages[1:]))


def from_array(array: np.ndarray) -> Picture:
    """(height, width[, channels]), or a stack (pages, height, width[, channels])."""
    shape = array.shape
    is_stack = len(shape) == 4 or (len(shape) == 3 and shape[2] > 4)
    if len(shape) == 3 and is_stack and shape[0] > min(shape[1:]) and shape[1] != shape[2]:
        raise InputError(
            f"an array of shape {shape} may be a stack or have {shape[2]} channels; "
            "give it as (pages, height, width, 1)"
        )
    check_size(*shape[: 2 + is_stack])
    return stacked([Picture(page) for page in array]) if is_stack else Picture(array)


def check_size(*sides: int) -> None:
    if prod(sides) > MOST_PIXELS:
        size = " x ".join(str(side) for side in sides if side > 1)
        raise InputError(f"{size} px is larger than the limit of {MOST_PIXELS // 10**6} megapixels")


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Apply an EXIF orientation: flip, then transpose."""
    pixels = pixels[::-1] if orientation in (3, 4, 6, 7) else pixels
    pixels = pixels[:, ::-1] if orientation in (2, 3, 7, 8) else pixels
    return pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels
