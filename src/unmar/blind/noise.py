"""Estimating the noise level."""

from itertools import product

import torch
from torch import Tensor

# No data is trusted more than this: about the rounding of 8 bits, and the operators' own error.
LEAST_NOISE = 0.002
_SIDE, _MOST_PATCHES = 6, 10_000


def estimate_noise(image: Tensor, known: Tensor | None = None) -> float:
    """The standard deviation of white noise in an image (1, channels, height, width).

    Patches of a clean image lie close to a subspace, so the covariance of the least textured
    ones has a floor of eigenvalues that belong to the noise. Without enough patches, it is 0.
    """
    for unclipped, size in product((True, False), (_SIDE, 4, 3, 2)):
        patches = _patches(image, known, size, unclipped)
        if len(patches) >= 12 * patches.shape[1]:
            return _noise_floor(patches)
    return 0.0


def _patches(image: Tensor, known: Tensor | None, size: int, unclipped: bool) -> Tensor:
    """(count, channels * size^2): patches that are whole, not flat and, if asked, unclipped."""
    height, width = image.shape[-2:]
    if min(height, width) < size:
        return image.new_empty(0, 1)
    whole_share = 1.0 if known is None else max(float(known.float().mean()) ** size**2, 0.02)
    stride = int((height * width * whole_share / _MOST_PATCHES) ** 0.5) + 1
    windows = image[0].unfold(1, size, stride).unfold(2, size, stride).permute(1, 2, 0, 3, 4)
    if known is not None:
        windows = windows[known.unfold(0, size, stride).unfold(1, size, stride).all(-1).all(-1)]
    patches = windows.reshape(-1, image.shape[1] * size**2)
    low, high = patches.aminmax(dim=1)
    usable = (low < high) & (low != 0) & (high != 1) if unclipped else low < high
    return patches[usable].double()


def _calmer_half(patches: Tensor) -> Tensor:
    """Texture is measured along the strongest components only, or low noise would be selected."""
    centred = patches - patches.mean(1, keepdim=True)
    strongest = torch.linalg.eigh(centred.T @ centred).eigenvectors[:, -(patches.shape[1] // 4) :]
    texture = (centred @ strongest).square().sum(1)
    return patches[texture <= texture.median()]


def _noise_floor(patches: Tensor) -> float:
    """The median of the eigenvalues that are too close to the smallest to be anything but noise."""
    patches = _calmer_half(patches)
    values = torch.linalg.eigvalsh(patches.T.cov()).clamp_min(0).tolist()
    # Sampling spreads the eigenvalues of white noise by this factor (Marchenko and Pastur).
    ratio = (len(values) / len(patches)) ** 0.5
    ceiling = 1.5 * values[0] * ((1 + ratio) / (1 - ratio)) ** 2
    values = [value for value in values if value <= ceiling]
    return float(values[(len(values) - 1) // 2] ** 0.5)
