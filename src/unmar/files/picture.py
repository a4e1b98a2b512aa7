"""An image in memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from unmar.atomic import Access
from unmar.damage import Compression
from unmar.errors import InputError
from unmar.files import exif, xmp
from unmar.files.directories import Tag

if TYPE_CHECKING:
    from unmar.files.hyperstacks import Hyperstack

MOST_PIXELS, MOST_PAGES = 175_000_000, 65_535


@dataclass(frozen=True)
class Place:
    """Where a page lies in its file: which series, and its time, depth and channel there.

    Unless `is_depth`, z counts along an axis that the file does not name.
    """

    series: int = 0
    t: int = 0
    z: int = 0
    c: int = 0
    is_depth: bool = False


def places_of(axes: str, sizes: Sequence[int], series: int = 0) -> list[Place]:
    """For the pages of an array, in order. Axes other than Z and C count as time.

    With no Z, the last axis that is not T or C may yet be depth.
    """
    unnamed = [n for n, axis in enumerate(axes) if axis not in "TC" and sizes[n] > 1]
    depth = axes.index("Z") if "Z" in axes else max(unnamed, default=None)
    roles = ["z" if n == depth else "c" if axis == "C" else "t" for n, axis in enumerate(axes)]
    places = []
    for index in np.ndindex(*sizes):
        numbers = dict.fromkeys("tzc", 0)
        for role, number, size in zip(roles, index, sizes, strict=True):
            numbers[role] = numbers[role] * size + number
        places.append(Place(series, numbers["t"], numbers["z"], numbers["c"], "Z" in axes))
    return places


@dataclass(frozen=True)
class TiffLayout:
    """What only a TIFF says about its samples.

    `extra_samples` is set if they are not simply colour and alpha. `white` is the largest value
    of a depth such as 12 bits. `no_data` is the value that marks a gap, and `mask` is false where
    a mask page hides the picture. `tags` are carried along, and describe pixels of `shape`.
    `hyperstack` states the axes of the pages.
    """

    photometric: str | None = None
    extra_samples: tuple[int, ...] | None = None
    white: int | None = None
    no_data: float | None = None
    mask: np.ndarray | None = None
    tags: dict[int, Tag] = field(default_factory=dict)
    shape: tuple[int, ...] | None = None
    hyperstack: Hyperstack | None = None

    def mask_for(self, shape: tuple[int, ...]) -> np.ndarray | None:
        return None if self.mask is None else stretched(self.mask, shape)


@dataclass(frozen=True)
class Metadata:
    """What a file says about its pixels.

    `compression` is set for JPEG files only. `fits` is a FITS file's list of units, and `scale` is
    how many times larger the pixels are than these describe. `colour` holds the PNG chunks that
    state colour without a profile, and `access` says who may read the file.

    `content` is "photo" or "measurement" if the type of file shows which. `is_flux` says that a
    value is the light in a pixel, and not the light per area. `variance` is what the file states
    for each pixel. A FITS result records `std`, in the data's units, and `history`.
    """

    icc_profile: bytes | None = None
    exif: bytes | None = None
    dpi: tuple[float, float] | None = None
    compression: Compression | None = None
    fits: Any = None
    scale: float = 1
    xmp: bytes | None = None
    iptc: bytes | None = None
    texts: dict[str, str] = field(default_factory=dict)
    colour: dict[bytes, bytes] = field(default_factory=dict)
    tiff: TiffLayout = field(default_factory=TiffLayout)
    access: Access | None = None
    content: str | None = None
    place: Place | None = None
    is_flux: bool = False
    variance: np.ndarray | None = None
    std: np.ndarray | None = None
    history: tuple[str, ...] = ()

    def restored(self, scale: float) -> Metadata:
        dpi = self.dpi and (scale * self.dpi[0], scale * self.dpi[1])
        return replace(self, compression=None, variance=None, dpi=dpi, scale=self.scale * scale)

    def stripped(self) -> Metadata:
        """Only what is needed to show and measure the pixels: nothing of who, where or when."""
        tiff = replace(self.tiff, tags={})
        return replace(self, exif=None, xmp=None, iptc=None, texts={}, fits=None, tiff=tiff)

    def dpi_below(self, most: float) -> tuple[float, float] | None:
        """The resolution, if it is one that a format with this limit can state."""
        return self.dpi if self.dpi and all(0 < n < most for n in self.dpi) else None


@dataclass(frozen=True)
class Picture:
    """Upright pixels, (height, width) or (height, width, channels), in the file's own type.

    The first page of a stack holds the others in `rest`.
    """

    pixels: np.ndarray
    metadata: Metadata = field(default_factory=Metadata)
    rest: tuple[Picture, ...] = ()

    @property
    def pages(self) -> list[Picture]:
        return [replace(self, rest=()), *self.rest]

    @property
    def channels(self) -> int:
        return np.atleast_3d(self.pixels).shape[2]

    def with_metadata(self, change: Callable[[Picture], Metadata]) -> Picture:
        """The picture with `change(page)` as the metadata of each page."""
        return stacked([replace(page, metadata=change(page)) for page in self.pages])

    def stripped(self) -> Picture:
        stack = self.metadata.tiff.hyperstack
        stack = stack and stack.stripped()

        def bare(page: Picture) -> Metadata:
            metadata = page.metadata.stripped()
            return replace(metadata, tiff=replace(metadata.tiff, hyperstack=stack))

        return self.with_metadata(bare)

    def map_of(self, planes: Sequence[np.ndarray]) -> Picture:
        """Other values for each page, with nothing of the metadata but the axes and pixel size."""
        pages = []
        for page, plane in zip(self.stripped().pages, planes, strict=True):
            old = page.metadata
            layout = TiffLayout(
                old.tiff.photometric, old.tiff.extra_samples, hyperstack=old.tiff.hyperstack
            )
            pages.append(Picture(plane, Metadata(dpi=old.dpi, tiff=layout, place=old.place)))
        return stacked(pages)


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
    check_pages(shape[0] if is_stack else 1)
    return stacked([Picture(page) for page in array]) if is_stack else Picture(array)


def check_size(*sides: int) -> None:
    if prod(sides) > MOST_PIXELS:
        size = " x ".join(str(side) for side in sides if side > 1)
        raise InputError(f"{size} px is larger than the limit of {MOST_PIXELS // 10**6} megapixels")


def check_pages(count: int) -> None:
    if count > MOST_PAGES:
        raise InputError(f"has more pages than the limit of {MOST_PAGES:,}")


def stated_orientation(metadata: Metadata) -> int:
    """EXIF's, and otherwise XMP's."""
    return exif.orientation(exif.block(metadata.exif)) or xmp.orientation(metadata.xmp) or 1


def turned(pixels: np.ndarray, metadata: Metadata, orientation: int) -> Picture:
    """The upright picture of what a file holds, with metadata that no longer asks for a turn."""
    is_transposed, block = orientation in (5, 6, 7, 8), exif.block(metadata.exif)
    metadata = replace(
        metadata,
        exif=block and exif.upright(block, is_transposed),
        xmp=metadata.xmp and xmp.upright(metadata.xmp),
        dpi=metadata.dpi[::-1] if metadata.dpi and is_transposed else metadata.dpi,
    )
    return Picture(upright(pixels, orientation), metadata)


def stretched(marks: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """An array at another height and width, each value taken from the nearest pixel."""
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int)
        for old, new in zip(marks.shape[:2], shape[:2], strict=True)
    )
    return marks[rows][:, columns]


def widened(pixels: np.ndarray, bits: int) -> np.ndarray:
    """Values of 9 to 16 bits, scaled so that white is 65535."""
    return pixels << 16 - bits | pixels >> 2 * bits - 16


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Apply an EXIF orientation: flip, then transpose."""
    pixels = pixels[::-1] if orientation in (3, 4, 6, 7) else pixels
    pixels = pixels[:, ::-1] if orientation in (2, 3, 7, 8) else pixels
    return pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels
