"""An enlargement, and recovering the samples that it was made from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import Any, Self

import numpy as np
from torch import Tensor

from unmar.damage.stage import Stage
from unmar.errors import InputError
from unmar.operators import Chain, Mask, Operator, Resize
from unmar.operators.base import Shape
from unmar.solvers import least_squares
from unmar.tiling import Window

# Samples this far outside the frame still show in it.
BEYOND = 3


@dataclass(frozen=True)
class Enlargement(Stage):
    """The image was sampled on a coarse grid, and interpolated back to its size with a filter.

    For each axis, `grid` has (start, step): old sample i was centred at start + (i + 0.5) step.
    """

    grid: tuple[tuple[float, float], ...]
    filter: str
    kind = "lowres"

    def __post_init__(self) -> None:
        if not all(abs(start) <= step and step >= 1 for start, step in self.grid):
            raise InputError("an enlargement's steps must be at least 1, and start in the frame")

    @property
    def factor(self) -> float:
        return float(np.mean([step for _, step in self.grid]))

    def operator(self, shape: Shape) -> Operator:
        return Chain(Resize(shape, self._counts(shape), grid=self.grid), self.interpolation(shape))

    def interpolation(self, shape: Sequence[int], beyond: int = 0) -> Resize:
        """From the old samples, and `beyond` more on each side, to an image of that shape."""
        grid = [(beyond - start / step, 1 / step) for start, step in self.grid]
        return Resize([n + 2 * beyond for n in self._counts(shape)], shape, self.filter, grid)

    def source(self, image: Tensor, known: Tensor | None = None) -> Tensor:
        """The old samples whose centres lie in the frame."""
        enlarge = self.interpolation(image.shape[-2:], BEYOND)
        operator = enlarge if known is None else Chain(enlarge, Mask(known))
        return least_squares(operator, image)[..., BEYOND:-BEYOND, BEYOND:-BEYOND]

    def cropped(self, window: Window) -> Self:
        grid = [
            ((start - cut.start + step / 2) % step - step / 2 if cut.start else start, step)
            for (start, step), cut in zip(self.grid, window, strict=True)
        ]
        return replace(self, grid=tuple(grid))

    def reach(self, before: float) -> float:
        return self.factor * (before or 4)

    def record(self) -> dict[str, Any]:
        return {"factor": self.factor, "filter": self.filter}

    def __str__(self) -> str:
        return f"enlarged {self.factor:.2g} times"

    def _counts(self, shape: Sequence[int]) -> list[int]:
        sides = zip(shape, self.grid, strict=True)
        return [ceil((n - start) / step - 0.5) for n, (start, step) in sides]
