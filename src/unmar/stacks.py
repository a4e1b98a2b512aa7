"""Gathering a picture's pages into channels, each a series of images or of volumes."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from unmar import files
from unmar.errors import InputError


@dataclass(frozen=True)
class Stack:
    """One channel: the numbers of its pages, as (frames[, depth]), and its sample in each.

    `channel` counts within its `series`.
    """

    pages: np.ndarray
    sample: int
    series: int
    channel: int

    def gathered(self, planes: Sequence[np.ndarray], dtype: np.dtype) -> np.ndarray:
        """(frames[, depth], height, width), from one array for each page of the picture."""
        values = np.empty((*self.pages.shape, *planes[self.pages.flat[0]].shape[:2]), dtype)
        for index, number in np.ndenumerate(self.pages):
            values[index] = np.atleast_3d(planes[number])[..., self.sample]
        return values


def of(picture: files.Picture, wants_volumes: bool) -> list[Stack]:
    """Pages form volumes along the file's Z axis or, if they are wanted, along an unnamed one."""
    pages = picture.pages
    groups: dict[tuple[object, ...], dict[int, list[tuple[int, int, int]]]] = {}
    for number, page in enumerate(pages):
        place = page.metadata.place or files.Place(z=number)
        series = groups.setdefault((place.series, page.pixels.shape, page.pixels.dtype), {})
        series.setdefault(place.c, []).append((place.t, place.z, number))
    stacks = []
    for index, series in enumerate(groups.values()):
        for channel, (_, members) in enumerate(sorted(series.items())):
            times, _, numbers = np.array(sorted(members)).T
            first, depths = pages[numbers[0]], np.unique(times, return_counts=True)[1]
            is_depth = wants_volumes or (first.metadata.place or files.Place()).is_depth
            if is_depth and depths.min() == depths.max() > 1:
                numbers = numbers.reshape(len(depths), -1)
            samples = first.channels
            stacks += [Stack(numbers, n, index, channel * samples + n) for n in range(samples)]
    return stacks


def from_axes(array: np.ndarray, axes: str) -> files.Picture:
    """An array whose axes are named by letters, such as "TZYXC"."""
    if (
        len(axes) != array.ndim
        or len(set(axes)) < len(axes)
        or not {*"YX"} <= {*axes} <= {*"TZCYX"}
    ):
        raise InputError(
            f"axes {axes!r} do not suit an array of shape {array.shape}; "
            "name each axis once, by Y, X and any of T, Z and C"
        )
    files.check_size(*array.shape)
    array = np.moveaxis(array, [axes.index("Y"), axes.index("X")], [-2, -1])
    files.picture.check_pages(prod(array.shape[:-2]))
    places = files.places_of(axes.replace("Y", "").replace("X", ""), array.shape[:-2])
    described = (files.Metadata(content="measurement", place=place) for place in places)
    planes = (array[index] for index in np.ndindex(array.shape[:-2]))
    return files.stacked([files.Picture(*page) for page in zip(planes, described, strict=True)])


def to_axes(pages: np.ndarray, axes: str, shape: tuple[int, ...]) -> np.ndarray:
    """Undo `from_axes` for an array of that shape. The pages may be larger."""
    leading = [n for n, axis in zip(shape, axes, strict=True) if axis not in "YX"]
    array = pages.reshape(*leading, *pages.shape[-2:])
    return np.moveaxis(array, [-2, -1], [axes.index("Y"), axes.index("X")])
