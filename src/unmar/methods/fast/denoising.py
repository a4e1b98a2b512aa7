"""Removing noise, with whatever a JPEG compression has made of it."""

import torch
from torch import Tensor
from torch.nn import functional as F

from unmar.damage import Noise
from unmar.methods.fast.steps import Stepper
from unmar.priors import Hint
from unmar.solvers.collaborative import collaborative_wiener


def denoise(
    y: Tensor, noise: Noise, jpeg_error: float, stepper: Stepper, thorough: bool
) -> tuple[Tensor, Tensor]:
    """The estimate, and an earlier one."""
    sigma, hint = noise.std, Hint.of_camera(y, noise.grain, jpeg_error)
    count = 1 if not (thorough and stepper.turns) else 4 if noise.is_white else 2
    looks = [stepper.refine(y, sigma, hint) for _ in range(count)]
    x = torch.stack(looks).mean(0)
    if count > 1 and noise.is_white and not jpeg_error and _is_even(y - x, x):
        # Clipping took away the noise's far side, which would bias a linear filter.
        unclipped = torch.where((y == 0) | (y == 1), _beyond(y, x, sigma, y == 1), y)
        x = (x + collaborative_wiener(unclipped, x, sigma)) / 2
    return x, looks[0]


def noise_in(residual: Tensor, std: float) -> Tensor:
    """A residual is all noise, but for the places where it is stronger than that."""
    power = F.avg_pool2d(residual.square().mean(1, keepdim=True), 4, ceil_mode=True)
    share = (1.3 * std**2 / power).clamp_max(1)
    return residual * F.interpolate(share, residual.shape[-2:], mode="bilinear")


def _is_even(removed: Tensor, x: Tensor) -> bool:
    """Whether the noise is as strong in the shadows as in the light, as the filter assumes."""
    middle = x.median()
    dark, light = (removed[part].square().mean() for part in (x <= middle, x >= middle))
    return bool(1 / 1.6 < dark / light < 1.6)


def _beyond(limit: Tensor, x: Tensor, sigma: float, is_top: Tensor) -> Tensor:
    """The mean of x + noise, given that it passed the limit."""
    side = torch.where(is_top, 1.0, -1.0)
    distance = (side * (limit - x) / sigma).clamp(-3, 3)
    return x + side * sigma * (2 / torch.pi) ** 0.5 / torch.special.erfcx(distance / 2**0.5)
