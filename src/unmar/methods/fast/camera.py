"""Blur as a camera records it: acting on light, which is then clipped and encoded."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from unmar.methods.fast.observations import Linear
from unmar.operators import Chain, Convolution, KernelField, Mask, Operator
from unmar.operators.gamma import GAMMA, from_light, to_light
from unmar.solvers.lucy import richardson_lucy

_NEARLY_WHITE, _WHITE, _FAINT_SPILL = 0.97, 0.985, 0.01
# Added to all light, so that noise in the shadows does not make it negative.
_PEDESTAL = 0.012
_GLARE = 0.02


@dataclass(frozen=True)
class InLight(Linear):
    """y = encode(clip(operator(decode(x)))) + noise, for a convolution and perhaps a mask."""

    gamma: float = GAMMA
    white = 1.0

    def start(self) -> Tensor:
        return self._richardson_lucy(self.guess, 8 if self.is_quick and not self._has_lamps else 20)

    def sigmas(self) -> list[float]:
        return super().sigmas() if self.is_quick else self._falling(6)[1:]

    def data_step(self, x: Tensor, sigma: float) -> Tensor:
        # The misfit is the camera's, and the step that mends it is the linear model's. Solving in
        # light instead would flood the shadows with the highlights' noise.
        x = x if self.is_quick and not self._has_lamps else self._richardson_lucy(x, 4)
        operator = self._unspoilt
        return self._nearest(operator, operator(x) + self.residual(x), x, sigma)

    def residual(self, x: Tensor) -> Tensor:
        light = self.operator(to_light(x, self.gamma))
        return (self.y - from_light(light, self.gamma).clamp_max(1)) * self._known

    def for_refitting(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """A clipped trail is thicker than the kernel, so near lamps the data are the prediction."""
        light, y = to_light(x, self.gamma), to_light(self.y, self.gamma)
        scene = light.clamp_max(1)
        blur = self._parts[0]
        share = (blur(light - scene).amax(1, keepdim=True) / _GLARE).clamp(0, 1)
        return torch.lerp(y, blur(scene), share.where(self._known, 1)), scene

    def _richardson_lucy(self, x: Tensor, rounds: int) -> Tensor:
        """Multiplicative steps draw a lamp's trail back into a point, which linear ones cannot."""
        y, x = (to_light(image, self.gamma) + _PEDESTAL for image in (self.y, x))
        # A missing pixel holds black, which is a lower bound as a clipped one's white is.
        bounds = (self.y >= _NEARLY_WHITE) | ~self._known
        light = richardson_lucy(self._parts[0], y, bounds, x, rounds)
        return from_light(light - _PEDESTAL, self.gamma)

    @cached_property
    def _has_lamps(self) -> bool:
        return bool((self.y >= _NEARLY_WHITE).any())

    @cached_property
    def _known(self) -> Tensor:
        last = self._parts[-1]
        return (last.known if isinstance(last, Mask) else torch.tensor(True)).to(self.y.device)

    @cached_property
    def _unspoilt(self) -> Operator:
        """The blur, less the pixels that a clipped highlight's unknown light has reached."""
        blur = self._parts[0]
        assert isinstance(blur, Convolution | KernelField)
        clipped = (self.y >= _WHITE).any(1)[0].to(self.y)
        reached = Convolution(blur.psf, clipped.shape, "zero")(clipped) > _FAINT_SPILL
        # On white paper that would leave nothing, and paper is hardly brighter than white.
        spoilt = (clipped > 0) | (reached if reached.float().mean() < 0.4 else False)
        usable = ~spoilt & self._known
        return blur if usable.all() else Chain(blur, Mask(usable))
