"""JPEG compression."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import numpy as np

from unmar.damage.stage import Stage
from unmar.operators import Jpeg
from unmar.operators.base import Shape
from unmar.operators.jpeg import quality_tables
from unmar.tiling import Window


@dataclass(frozen=True)
class Compression(Stage):
    """One JPEG compression: its tables (2, 8, 8), chroma subsampling and grid offset."""

    tables: np.ndarray
    subsampling: str = "4:2:0"
    offset: tuple[int, int] = (0, 0)
    kind = "jpeg"

    @property
    def quality(self) -> int:
        """The libjpeg quality whose luma table is nearest, judged mostly by low frequencies."""
        weight = 1 / (1 + np.add.outer(range(8), range(8))) ** 2
        distances = (weight * np.log(standard_tables()[:, 0] / self.tables[0]) ** 2).sum((1, 2))
        return int(distances.argmin()) + 1

    @property
    def typical_error(self) -> float:
        return self.operator((8, 8)).typical_error

    def operator(self, shape: Shape) -> Jpeg:
        return Jpeg(self.tables, shape, self.subsampling, self.offset)

    def cropped(self, window: Window) -> Self:
        rows, columns = ((n + cut.start) % 16 for n, cut in zip(self.offset, window, strict=True))
        return replace(self, offset=(rows, columns))

    def record(self) -> dict[str, Any]:
        return {"quality": self.quality, "subsampling": self.subsampling, "offset": self.offset}

    def __str__(self) -> str:
        return f"JPEG near quality {self.quality}"


@cache
def standard_tables() -> np.ndarray:
    """libjpeg's tables for the qualities 1 to 100."""
    return np.stack([quality_tables(quality) for quality in range(1, 101)])
