"""Rectangles in an image."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unmar.tiling import Window

_JPEG_GRID = 16


class Box(NamedTuple):
    """A rectangle in pixels, from the top left corner of the image."""

    x: int
    y: int
    width: int
    height: int

    @classmethod
    def of(cls, marked: np.ndarray) -> Box:
        """The smallest box that holds every true value."""
        columns, rows = (np.flatnonzero(marked.any(axis))[[0, -1]].tolist() for axis in (0, 1))
        return cls(columns[0], rows[0], columns[1] + 1 - columns[0], rows[1] + 1 - rows[0])

    @property
    def window(self) -> Window:
        return slice(self.y, self.y + self.height), slice(self.x, self.x + self.width)

    def __str__(self) -> str:
        return ",".join(map(str, self))


def around(window: Window, margin: int, shape: Sequence[int]) -> Window:
    """The window with at least that margin, within an image. It keeps a JPEG grid's phase."""
    rows, columns = (
        slice(max(cut.start - margin, 0) // _JPEG_GRID * _JPEG_GRID, min(cut.stop + margin, n))
        for cut, n in zip(window, shape, strict=True)
    )
    return rows, columns
