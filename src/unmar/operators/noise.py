"""Noise models, for images on [0, 1]. Each takes and returns an array or a tensor."""

from math import inf

import numpy as np
import torch
from torch import Tensor

from unmar.errors import InputError
from unmar.operators.base import keeping_type

Seed = int | np.random.Generator


def gaussian[Array: (np.ndarray, Tensor)](image: Array, std: float, seed: Seed = 0) -> Array:
    """image + N(0, std^2), independently for each value."""
    if not 0 <= std < inf:
        raise InputError(f"the noise level must be zero or more, not {std}")
    draws = torch.from_numpy(np.random.default_rng(seed).standard_normal(tuple(image.shape)))
    return keeping_type(lambda x: x + std * draws.to(x), image)


def poisson[Array: (np.ndarray, Tensor)](image: Array, peak: float, seed: Seed = 0) -> Array:
    """Poisson(peak * image) / peak: photon noise when white is `peak` photons."""
    if not 0 < peak <= 1e15:
        raise InputError(f"the photon count must be above 0 and at most 1e15, not {peak}")

    def count(x: Tensor) -> Tensor:
        rates = peak * x.detach().clamp_min(0).cpu().double().numpy()
        return torch.from_numpy(np.random.default_rng(seed).poisson(rates) / peak).to(x)

    return keeping_type(count, image)


def quantised[Array: (np.ndarray, Tensor)](image: Array, bits: int) -> Array:
    """Round to 2^bits levels from 0 to 1. The error's standard deviation is a step / sqrt 12."""
    if not 1 <= bits <= 32:
        raise InputError(f"the number of bits must be from 1 to 32, not {bits}")
    top = 2**bits - 1
    return keeping_type(lambda x: (top * x.clamp(0, 1)).round() / top, image)
