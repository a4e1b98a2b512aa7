"""Removing noise when nothing else is wrong."""

import torch
from torch import Tensor

from unmar.damage import Noise
from unmar.methods.fast.steps import Stepper
from unmar.priors import Hint
from unmar.solvers.collaborative import collaborative_wiener


def denoise(y: Tensor, noise: Noise, stepper: Stepper, thorough: bool) -> tuple[Tensor, Tensor]:
    """The estimate, and an earlier one."""
    even, sigma = noise.evened(y), noise.std
    hint = Hint(torch.zeros_like(y), frozenset(), sigma, grain=noise.grain)
    looks = [stepper.refine(even, sigma, hint) for _ in range(4 if thorough else 1 + stepper.turns)]
    x = torch.stack(looks).mean(0)
    if thorough and not noise.grain:
        # Clipping took away the noise's far side, which would bias a linear filter.
        unclipped = torch.where((y == 0) | (y == 1), _beyond(even, x, sigma, y == 1), even)
        x = (x + collaborative_wiener(unclipped, x, sigma)) / 2
    return noise.unevened(x), noise.unevened(looks[0])


def _beyond(limit: Tensor, x: Tensor, sigma: float, is_top: Tensor) -> Tensor:
    """The mean of x + noise, given that it passed the limit."""
    side = torch.where(is_top, 1.0, -1.0)
    distance = (side * (limit - x) / sigma).clamp(-3, 3)
    return x + side * sigma * (2 / torch.pi) ** 0.5 / torch.special.erfcx(distance / 2**0.5)
