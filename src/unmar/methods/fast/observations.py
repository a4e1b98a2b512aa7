"""What a measurement says about the clean image, in the form that reverse diffusion needs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from unmar.operators import Chain, Convolution, Downsample, Jpeg, Mask, Operator
from unmar.operators.gamma import from_light, to_light
from unmar.operators.jpeg import block_dct, block_idct
from unmar.solvers import proximal
from unmar.solvers.edges import sharpened

# The denoiser's error is smaller than its sigma and not white, so the data count for more.
_PRIOR_WEIGHT = 0.3
_WHITE, _FAINT_SPILL = 0.985, 0.01


class Observation(Protocol):
    @property
    def kinds(self) -> frozenset[str]: ...

    @property
    def noise(self) -> float: ...

    @property
    def estimated(self) -> bool:
        """Whether the operator may be a little wrong."""

    @property
    def origin(self) -> tuple[int, ...]:
        """How many rows and columns of the first JPEG blocks lie outside the image."""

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
    """y = operator(x) + white Gaussian noise. With a `gamma`, a blur acts on light, which clips."""

    operator: Operator
    y: Tensor
    noise: float
    kinds: frozenset[str]
    gamma: float = 1.0
    estimated: bool = False
    origin = (0, 0)

    def start(self) -> Tensor:
        if blur := self._circular:
            return sharpened(self.y, blur.psf, self.noise)
        return self.operator.guess(self.y)

    def sigmas(self) -> list[float]:
        first, last = max(0.12, 2 * self.noise), max(0.02, 1.2 * self.noise)
        if self._circular:
            return np.geomspace(max(0.09, 2 * self.noise), 1.2 * last, 3 + self.estimated).tolist()
        return np.geomspace(first, last, 6 if "blur" in self.kinds else 4).tolist()

    @property
    def _circular(self) -> Convolution | None:
        """For such blur, a few FFTs give so good a start that half of the steps are saved.

        With an unknown border, that start would leave a ripple at the frequencies that were erased.
        """
        blur = self.operator
        if isinstance(blur, Convolution) and blur.boundary == "periodic" and self.gamma == 1:
            return blur
        return None

    def data_step(self, x: Tensor, sigma: float) -> Tensor:
        weight = _PRIOR_WEIGHT * (self.noise / sigma) ** 2
        if self.gamma == 1:
            # Each step goes on from the last one's border, so blur alone needs few iterations.
            iterations = 12 if isinstance(self.operator, Convolution) else 30
            return proximal(self.operator, self.y, x, weight, iterations=iterations)
        # The misfit is the camera's, and the step that mends it is the linear model's. Solving in
        # light instead would flood the shadows with the highlights' noise.
        operator = self._unspoilt
        misfit = self.y - self.predicted(x)
        return proximal(operator, operator(x) + misfit, x, weight)

    def predicted(self, x: Tensor) -> Tensor:
        y = self.operator(to_light(x, self.gamma))
        return y if self.gamma == 1 else from_light(y, self.gamma).clamp_max(1)

    @cached_property
    def _unspoilt(self) -> Operator:
        """The blur, less the pixels that a clipped highlight's unknown light has reached."""
        assert isinstance(self.operator, Convolution)
        clipped = (self.y >= _WHITE).any(1)[0].to(self.y)
        reached = Convolution(self.operator.psf, clipped.shape, "zero")(clipped) > _FAINT_SPILL
        # On white paper that would leave nothing, and paper is hardly brighter than white.
        spoilt = (clipped > 0) | (reached if reached.float().mean() < 0.4 else False)
        return Chain(self.operator, Mask(~spoilt)) if spoilt.any() else self.operator

    def agreeing(self, x: Tensor, mean: Tensor, sigma: float) -> Tensor:
        return proximal(self.operator, self.operator(mean), x, (self.noise / (3 * sigma)) ** 2)


class Quantised:
    """y = JPEG(x), perhaps with later noise: each DCT coefficient of x lies in a known interval."""

    kinds, estimated = frozenset({"jpeg"}), False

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
        return [share * self.noise for share in (1, 0.6, 0.5, 0.4)]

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
