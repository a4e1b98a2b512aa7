"""What the viewer shows: a frame for each page of a picture, before and after."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np
import torch
from PIL import Image

from unmar import files, views
from unmar.app.viewing import wording
from unmar.app.viewing.gallery import Gallery
from unmar.files import colour
from unmar.files.picture import stretched
from unmar.photographs.page import Page
from unmar.result import Result
from unmar.tiling import Window

# Past this many pixels in all, exact copies would make a report too large to open.
_MOST_EXACT_PIXELS = 27_000_000
_MAP_SIDE, _THUMBNAIL_SIDE = 2048, 160


@dataclass(frozen=True)
class Map:
    """Values as colours. `ticks` label the left, middle and right of the `bar`, in `unit`."""

    picture: str
    bar: str
    ticks: list[str]
    unit: str


@dataclass(frozen=True)
class Frame:
    """Pictures are named as in their gallery. `notes` say how the display differs from the file."""

    label: str
    width: int
    height: int
    before: str
    notes: list[str]
    after: str | None = None
    uncertainty: Map | None = None


@dataclass(frozen=True)
class _Plane:
    """A page, or one channel of a page whose channels are not colours."""

    number: int
    page: files.Picture
    channel: int | None

    def of(self, values: np.ndarray) -> np.ndarray:
        """This plane of an array that is shaped like the page."""
        values = upright(values, self.page)
        return values if self.channel is None else values[..., self.channel]

    @property
    def kin(self) -> tuple[object, ...]:
        """The same for planes that are shown with one contrast."""
        place, pixels = self.page.metadata.place or files.Place(), self.page.pixels
        return place.series, place.c, self.channel, pixels.dtype, pixels.shape[2:]


def upright(values: np.ndarray, page: files.Picture) -> np.ndarray:
    """Between a page's rows and the screen's. FITS counts its rows from the bottom."""
    return values if page.metadata.fits is None else values[::-1]


def of_picture(picture: files.Picture, content: str, gallery: Gallery) -> list[Frame]:
    """A picture that has not been restored yet."""
    return list(_frames(picture.pages, content, gallery, ()))


def of_result(result: Result, gallery: Gallery) -> list[Frame]:
    pages = result.pages or (result,)
    before = [replace(page.source, pixels=unrestored(page)) for page in pages]
    return list(_frames(before, result.content, gallery, pages))


def of_part(pixels: np.ndarray, page: files.Picture, gallery: Gallery) -> str:
    """Some of a photograph's pixels, in the tones of the whole."""
    plane = next(_planes([page], "photo"))
    return gallery.add(_display([plane], "photo")(plane.of(pixels)), _profile(plane))


def shares(window: Window, page: files.Picture) -> list[float]:
    """The left, top, right and bottom of a window, as shares of the page's width and height."""
    (rows, columns), (height, width) = window, page.pixels.shape[:2]
    edges = columns.start / width, rows.start / height, columns.stop / width, rows.stop / height
    return [min(edge, 1) for edge in edges]


def unrestored(result: Result) -> np.ndarray:
    """One page of the input. A photograph is enlarged to the result's size, as at strength 0."""
    pixels, shape = result.source.pixels, result.picture.pixels.shape[:2]
    if result.content != "photo" or (pixels.shape[:2] == shape and pixels.dtype != bool):
        return pixels
    page = Page.of(result.source, torch.device("cpu"))
    return page.stored(page.at_size(shape), np.False_)


def thumbnail(picture: files.Picture, content: str, gallery: Gallery) -> str:
    plane = next(_planes(picture.pages[:1], content))
    step = max(picture.pixels.shape[:2]) // (4 * _THUMBNAIL_SIDE) + 1
    small = _display([plane], content)(plane.of(picture.pixels)[::step, ::step])
    small.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    return gallery.add(small, _profile(plane), exact=False)


def heat_map(values: np.ndarray, unit: wording.Unit, gallery: Gallery, is_signed: bool) -> Map:
    """The mean of the colour channels, on a scale that only the most extreme values pass."""
    planes = np.nan_to_num(np.atleast_3d(values), posinf=0, neginf=0)
    mean = Image.fromarray(planes[..., : 3 if planes.shape[2] > 2 else 1].mean(2, np.float32))
    mean.thumbnail((_MAP_SIDE, _MAP_SIDE), Image.Resampling.BOX)
    plane = np.asarray(mean)
    top = float(np.quantile(np.abs(plane), 0.995) or np.abs(plane).max()) or 1 / unit.factor
    low, colours = (-top, "RdBu_r") if is_signed else (0, "inferno")
    return Map(
        gallery.add(views.heat_map((plane - low) / (top - low), colours)),
        gallery.add(views.heat_map(np.linspace(0, 1, 256)[None], colours)),
        [wording.figure(unit.factor * tick) for tick in (low, (low + top) / 2, top)],
        unit.name,
    )


def _frames(
    pages: Sequence[files.Picture], content: str, gallery: Gallery, results: Sequence[Result]
) -> Iterator[Frame]:
    planes, kindred = list(_planes(pages, content)), defaultdict[object, list[_Plane]](list)
    for plane in planes:
        kindred[plane.kin].append(plane)
    displays = {kin: _display(members, content) for kin, members in kindred.items()}
    largest = [result.picture for result in results] or pages
    exact = sum(prod(largest[p.number].pixels.shape[:2]) for p in planes) <= _MOST_EXACT_PIXELS

    def added(plane: _Plane, pixels: np.ndarray) -> str:
        picture = displays[plane.kin](plane.of(pixels))
        if (visible := plane.page.metadata.tiff.mask) is not None:
            picture.putalpha(Image.fromarray(stretched(visible, pixels.shape)).convert("L"))
        return gallery.add(picture, _profile(plane), exact)

    for plane in planes:
        height, width = largest[plane.number].pixels.shape[:2]
        label = [f"page {plane.number + 1} of {len(pages)}"] * (len(pages) > 1)
        label += [] if plane.channel is None else [f"channel {plane.channel + 1}"]
        notes = _notes(plane.page, displays[plane.kin], exact)
        frame = Frame(", ".join(label), width, height, added(plane, plane.page.pixels), notes)
        if results:
            result = results[plane.number]
            frame = replace(frame, after=added(plane, _as_bright(result)))
            if result.std is not None:
                std, unit = plane.of(np.asarray(result.std)), wording.Unit.of(result)
                frame = replace(frame, uncertainty=heat_map(std, unit, gallery, is_signed=False))
            if len(pages) > 1 and content == "photo":
                frame = replace(frame, notes=[f"This page: {result.verdict}.", *notes])
        yield frame


def _as_bright(result: Result) -> np.ndarray:
    """The restored values on the input's scale. Enlarging shares a pixel's flux among several."""
    pixels, metadata = result.picture.pixels, result.picture.metadata
    return pixels * metadata.scale**2 if metadata.is_flux and metadata.scale > 1 else pixels


def _planes(pages: Sequence[files.Picture], content: str) -> Iterator[_Plane]:
    for number, page in enumerate(pages):
        channels = [None] if _is_colour(page, content) else range(page.channels)
        yield from (_Plane(number, page, channel) for channel in channels)


def _is_colour(page: files.Picture, content: str) -> bool:
    """Whether the channels are grey or red, green and blue, and then perhaps alpha."""
    if page.metadata.tiff.extra_samples or page.channels > 4:
        return False
    if page.channels % 2 or content == "photo":
        return True
    last = page.pixels[..., -1]
    return last.dtype.kind == "u" and last.max() > np.iinfo(last.dtype).max / 4


def _display(planes: Sequence[_Plane], content: str) -> views.Display:
    layout, values = planes[0].page.metadata.tiff, [p.of(p.page.pixels) for p in planes]
    display = views.Display.of(values, content == "photo", layout.no_data)
    if layout.photometric == "miniswhite":
        return replace(display, black=display.white, white=display.black)
    return display


def _profile(plane: _Plane) -> bytes | None:
    page = plane.page
    return colour.profile(page.metadata, page.channels < 3) if plane.channel is None else None


def _notes(page: files.Picture, display: views.Display, exact: bool) -> list[str]:
    black, white = (wording.figure(value, 4) for value in (display.black, display.white))
    applies = {
        f"Contrast is stretched for display: black is {black} and white is {white}.": (
            display.is_stretched
        ),
        "The first row is at the bottom, as FITS has it.": page.metadata.fits is not None,
        "So many pixels are shown lightly compressed. The result itself is not.": not exact,
    }
    return [note for note, is_true in applies.items() if is_true]
