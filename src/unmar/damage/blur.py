"""Blur that is the same over the whole image."""

from dataclasses import dataclass, fields, replace
from math import isfinite
from typing import Any, Self

import numpy as np
from torch import Tensor

from unmar.blind.kernel import refine_kernel
from unmar.blind.pyramid import magnified, squared
from unmar.damage.stage import Stage
from unmar.errors import InputError
from unmar.operators import Convolution, Operator
from unmar.operators.base import Shape
from unmar.operators.gamma import from_light, to_light
from unmar.operators.psf import normalised, spread, trimmed
from unmar.tiling import Window

_BROAD_AREA = 700


@dataclass(frozen=True)
class Blur(Stage):
    """y = encode(psf * decode(x)), where decoding raises values to the power `gamma`.

    `psf` is in the pixels that were recorded: the input's, or the smaller image's that it was
    enlarged from. If it was `estimated`, `log_error_ratio` is the forecast of how much worse than
    the true kernel it will restore, and `log_odds` are those that there is any blur.
    A very long or broad blur is estimated and undone on an image `reduction` times smaller.
    A `traced` kernel was read off the trails of lamps. `operator` is the convolution alone.
    """

    psf: np.ndarray
    gamma: float = 1.0
    boundary: str = "unknown"
    estimated: bool = False
    log_error_ratio: float = 0.0
    log_odds: float = 8.0
    reduction: int = 1
    traced: bool = False
    kind = "blur"

    def __post_init__(self) -> None:
        if not (1 <= self.gamma <= 4 and isfinite(self.log_error_ratio + self.log_odds)):
            raise InputError("a blur's gamma must be from 1 to 4, and its forecasts finite")
        if self.reduction not in range(1, max(self.psf.shape) + 1):
            raise InputError("a blur's reduction must be a whole number, and at most its length")

    @classmethod
    def none(cls) -> Self:
        return cls(np.ones((1, 1)))

    def operator(self, shape: Shape) -> Operator:
        seen = [n - lost for n, lost in zip(shape, self.margin, strict=True)]
        return Convolution(self.psf, seen, self.boundary)

    def __call__(self, image: Tensor) -> Tensor:
        return from_light(super().__call__(to_light(image, self.gamma)), self.gamma)

    def cropped(self, window: Window) -> Self:
        return replace(self, boundary="unknown")

    def magnified(self, zoom: float) -> Self:
        """With a kernel that is `zoom` times larger, to be undone at that size."""
        if zoom == 1:
            return self
        kernel = magnified(squared([self.psf], max(self.psf.shape) | 1), zoom)[0, 0].numpy()
        return replace(self, psf=normalised(trimmed(kernel)), reduction=1)

    def refitted(self, data: Tensor, scene: Tensor, noise: float) -> Self:
        return replace(self, psf=refine_kernel(data, scene, self.psf, noise))

    @property
    def kernels(self) -> np.ndarray | None:
        """For blur that varies over the frame, its kernels: (rows, columns, height, width)."""
        return None

    def central(self) -> Blur:
        """The kernel in the middle alone, which is tied to no frame."""
        return Blur(**{each.name: getattr(self, each.name) for each in fields(Blur)})

    @property
    def margin(self) -> tuple[int, ...]:
        return tuple((n - 1) * (self.boundary == "unknown") for n in self.psf.shape)

    @property
    def is_effective(self) -> bool:
        return self.psf.size > 1

    def reach(self, before: float) -> float:
        return before + max(self.psf.shape)

    @property
    def can_be_refitted(self) -> bool:
        """Not if the kernel spreads light over hundreds of pixels, as heavy defocus does.

        It then has more taps than its smooth image can settle. A traced one would only lose by it.
        """
        return not self.traced and bool(np.square(self.psf).sum() >= 1 / _BROAD_AREA)

    def record(self) -> dict[str, Any]:
        length, width = (round(12**0.5 * std, 3) for std in spread(self.psf))
        return {"length": length, "width": width, "gamma": self.gamma}

    def __str__(self) -> str:
        length, width, *_ = self.record().values()
        if not self.is_effective:
            return "blur that is too slight to measure"
        if width > 0.8 * length:
            return f"blur about {length:.0f} px across"
        return f"camera shake about {length:.0f} px long"
