"""What a measurement says about the clean image, in the form that reverse diffusion needs."""

from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from unmar.operators import Chain, Convolution, Downsample, Jpeg, KernelField, Operator
from unmar.operators.jpeg import block_dct, block_idct
from unmar.solvers import proximal
from unmar.solvers.edges import sharpened
from unmar.solvers.proximal import local_wiener

# The denoiser's error is smaller than its sigma and not white, so the data count for more.
_PRIOR_WEIGHT = 0.3
# For the border in the first step, and in the later ones, which go on from it. Little of a quick
# tile lies near its border.
_BORDER_ITERATIONS, _QUICK_ITERATIONS = (12, 5), (6, 2)


class Observation(Protocol):
    @property
    def kinds(self) -> frozenset[str]: ...

    @property
    def noise(self) -> float: ...

    @property
    def estimated(self) -> bool:
        """Whether the operator may be a little wrong."""

    @property
    def is_quick(self) -> bool: ...

    @property
    def origin(self) -> tuple[int, ...]:
        """How many rows and columns of the first JPEG blocks lie outside the image."""

    @property
    def white(self) -> float:
        """The part of an estimate above this is light that was clipped. The prior never sees it."""

    def start(self) -> Tensor:
        """A first estimate, (batch, channels, height, width)."""

    def sigmas(self) -> list[float]:
        """The falling noise levels of the reverse diffusion."""

    def data_step(self, x: Tensor, sigma: float) -> Tensor:
        """The image that best fits both the measurement and an estimate x whose error is sigma."""

    def agreeing(self, x: Tensor, mean: Tensor, sigma: float) -> Tensor:
        """x, made to agree with the posterior mean in whatever the measurement can see."""


@dataclass(frozen=True)
class Linear:
    """y = operator(x) + white Gaussian noise.

    A tile of a very large image `is_quick`: its blur is undone in two steps, by a lighter network.
    """

    operator: Operator
    y: Tensor
    noise: float
    kinds: frozenset[str]
    estimated: bool = False
    is_quick: bool = False
    origin, white = (0, 0), inf

    @cached_property
    def guess(self) -> Tensor:
        return self.operator.guess(self.y)

    def start(self) -> Tensor:
        blur = self._circular
        return sharpened(self.y, blur.psf, self.noise) if blur else self.guess

    def sigmas(self) -> list[float]:
        if self.is_quick:
            return self._falling(2, 0.055, 1.15)
        if self._circular:
            return self._falling(3 + self.estimated, 0.09, 1.2)
        return self._falling(6 if "blur" in self.kinds else 4 if "missing" in self.kinds else 3)

    def data_step(self, x: Tensor, sigma: float) -> Tensor:
        return self._nearest(self.operator, self.y, x, sigma)

    def agreeing(self, x: Tensor, mean: Tensor, sigma: float) -> Tensor:
        return nearest(self.operator, self.operator(mean), x, (self.noise / (3 * sigma)) ** 2)

    def for_refitting(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The data and an estimate, as the blur relates them. Gaps hold the prediction."""
        return self.residual(x) + self._parts[0](x), x

    def residual(self, x: Tensor) -> Tensor:
        return self.y - self.operator(x)

    @property
    def _parts(self) -> tuple[Operator, ...]:
        return self.operator.parts if isinstance(self.operator, Chain) else (self.operator,)

    def _falling(self, count: int, first: float = 0.12, lift: float = 1) -> list[float]:
        last = lift * max(0.02, 1.2 * self.noise)
        return np.geomspace(max(first, 2 * self.noise), last, count).tolist()

    def _nearest(self, operator: Operator, y: Tensor, x: Tensor, sigma: float) -> Tensor:
        weight = _PRIOR_WEIGHT * (self.noise / sigma) ** 2
        first, later = _QUICK_ITERATIONS if self.is_quick else _BORDER_ITERATIONS
        return nearest(operator, y, x, weight, later if sigma < self.sigmas()[0] else first)

    @property
    def _circular(self) -> Convolution | None:
        """For such blur, a few FFTs give so good a start that half of the steps are saved.

        With an unknown border, that start would leave a ripple at the frequencies that were erased.
        """
        blur = self.operator
        return blur if isinstance(blur, Convolution) and blur.boundary == "periodic" else None


def nearest(
    operator: Operator, y: Tensor, x: Tensor, weight: float, iterations: int = _BORDER_ITERATIONS[0]
) -> Tensor:
    """The proximal step. `iterations` are for blur alone, which has only its border to find."""
    first = operator.parts[0] if isinstance(operator, Chain) else operator
    iterations = iterations if isinstance(operator, Convolution | KernelField) else 30
    if isinstance(first, KernelField) and first.boundary == "unknown":
        return local_wiener(operator, y, x, weight, iterations)
    return proximal(operator, y, x, weight, iterations=iterations)


class Quantised:
    """y = JPEG(x), perhaps with later noise: each DCT coefficient of x lies in a known interval."""

    kinds, estimated, is_quick, white = frozenset({"jpeg"}), False, False, inf

    def __init__(self, jpeg: Jpeg, y: Tensor) -> None:
        self._jpeg, self._steps = jpeg, jpeg.steps.to(y)
        self.noise, self.origin = jpeg.typical_error, jpeg.offset
        # Clipping to [0, 1] moved some coefficients; the decoded image shows what was cut off.
        unclipped = y
        for _ in range(4):
            self._centres = self._nearest_levels(unclipped)
            self._decoded = jpeg.image([block_idct(centres) for centres in self._centres])
            cut_off = ((y <= 0) & (self._decoded < 0)) | ((y >= 1) & (self._decoded > 1))
            if not cut_off.any():
                break
            unclipped = torch.where(cut_off, self._decoded, y)

    def start(self) -> Tensor:
        return self._decoded.clamp(0, 1)

    def sigmas(self) -> list[float]:
        return [share * self.noise for share in (1, 0.6, 0.45)]

    def data_step(self, x: Tensor, sigma: float) -> Tensor:
        """Pull coefficients to their intervals' centres, and into the intervals even at sigma 0."""
        changes = []
        for plane, centres, steps in zip(
            self._jpeg.planes(x), self._centres, self._steps, strict=False
        ):
            offset = block_dct(plane) - centres
            kept = offset / (1 + 12 * (255 * sigma / steps) ** 2)
            changes.append(block_idct(kept.clamp(-steps / 2, steps / 2) - offset))
        changes[0] = changes[0] - 128
        return x + self._jpeg.image(changes, smooth=False)

    def agreeing(self, x: Tensor, mean: Tensor, sigma: float) -> Tensor:
        return self.data_step(x - self._coarse.guess(self._coarse(x - mean)), 0)

    @cached_property
    def _coarse(self) -> Operator:
        return Downsample(4, self._decoded.shape[-2:])

    def _nearest_levels(self, y: Tensor) -> list[Tensor]:
        planes = self._jpeg.stored_planes(y)
        return [(block_dct(p) / s).round() * s for p, s in zip(planes, self._steps, strict=False)]
