"""Estimating the noise level."""

from itertools import product

import torch
from torch import Tensor
from torch.nn import functional as F

from unmar.blind.regions import flat_share, may_be_print

# No data is trusted more than this: about the rounding of 8 bits, and the operators' own error.
LEAST_NOISE = 0.002
_SIDE, _MOST_PATCHES = 6, 10_000


def estimate_noise(image: Tensor, known: Tensor | None = None) -> float:
    """The standard deviation of white noise in an image (1, channels, height, width).

    Patches of a clean image lie close to a subspace, so the covariance of the least textured
    ones has a floor of eigenvalues that belong to the noise. Without enough patches, it is 0.
    So it is for a drawing, whose lines would pass for noise but whose flat areas show none.
    """
    if known is None and flat_share(image) > 0.4:
        return 0.0
    for unclipped, size in product((True, False), (_SIDE, 4, 3, 2)):
        patches = patches_of(image, known, size, unclipped)
        if len(patches) >= 12 * patches.shape[1]:
            # On white paper, the only unclipped patches are small ones inside the letters.
            wide = patches if size == _SIDE else patches_of(image, known, _SIDE, False)
            return min(noise_floor(patches), _most_noise(wide))
    return 0.0


def _most_noise(patches: Tensor) -> float:
    """Small print fills the subspace as noise does, but leaves many neighbours nearly equal.

    Of the steps between neighbours, white noise keeps a third under 0.61 of its level.
    """
    # Noise that barely rises out of clipped shadows does so too, but is faint.
    if len(patches) < 100 or (patches.amax(1) - patches.amin(1)).median() < 0.5:
        return torch.inf
    planes = patches[:: len(patches) // 1000 + 1].unflatten(1, (-1, _SIDE, _SIDE))
    steps = torch.cat([planes.diff(dim=axis).abs().amax(1).flatten() for axis in (2, 3)])
    return float(2 * steps.kthvalue(len(steps) // 3).values / 0.61) + LEAST_NOISE


def deblurring_noise(image: Tensor, noise: float, in_full: bool = False) -> float:
    """The noise level to deblur with, given the white noise's.

    Coarse noise that is taken `in_full` counts as the noise in each channel whose mean would be
    so noisy.
    """
    # Print has no calm patches, so its lines would be taken for coarse noise.
    coarse = min(coarse_noise(image), 0.006 if may_be_print(image) else 1)
    return max(noise, coarse * (image.shape[1] ** 0.5 if in_full else 1), LEAST_NOISE)


def coarse_noise(image: Tensor) -> float:
    """The white noise that would match the image's brightness noise at half resolution.

    Demosaicing and compression remove the finest noise and leave the rest, which deblurring
    amplifies. Sharp images have detail at this scale, so the figure suits blurred ones only.
    """
    if min(image.shape[-2:]) < 64:
        return 0.0
    return 2 * estimate_noise(F.avg_pool2d(image.mean(1, keepdim=True), 2))


def patches_of(image: Tensor, known: Tensor | None, size: int, unclipped: bool) -> Tensor:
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


def noise_floor(patches: Tensor) -> float:
    """The median of the eigenvalues that are too close to the smallest to be anything but noise."""
    patches = _calmer_half(patches)
    values = torch.linalg.eigvalsh(patches.T.cov()).clamp_min(0).tolist()
    # Sampling spreads the eigenvalues of white noise by this factor (Marchenko and Pastur).
    ratio = (len(values) / len(patches)) ** 0.5
    ceiling = 1.5 * values[0] * ((1 + ratio) / (1 - ratio)) ** 2
    values = [value for value in values if value <= ceiling]
    return float(values[(len(values) - 1) // 2] ** 0.5)
