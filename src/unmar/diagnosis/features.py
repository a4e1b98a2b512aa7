"""Statistics of a whole image that show blur and noise sooner than a network would learn them.

Each takes a batch (count, 3, height, width) whose sides are at least `PATCH`.
"""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F

PATCH, DIRECTIONS, SHARPNESS, SPECTRUM = 48, 8, 24, 72
_LEVELS, _RINGS = 4, 12


def sharpness(image: Tensor) -> Tensor:
    """(count, direction, band * statistic): the log strength of oriented detail at each scale.

    The statistics run from the typical response to the very strongest. Blur weakens even the
    strongest, whereas a shallow depth of field leaves the subject sharp.
    """
    grey, bands = image.mean(1, keepdim=True), []
    for _ in range(_LEVELS):
        grey = F.pad(grey, [max(7 - min(grey.shape[-2:]), 0)] * 4, mode="replicate")
        # The floor keeps high powers away from denormal numbers, which are slow.
        power = F.conv2d(grey, _filters().to(grey)).flatten(2).square_().add_(1e-8)
        means = [power.mean(2), power.square_().mean(2), power.square_().mean(2)]
        norms = torch.stack([mean ** (1 / n) for mean, n in zip(means, (2, 4, 8), strict=True)], 2)
        bands.append(norms.reshape(len(image), DIRECTIONS, -1))
        grey = F.interpolate(grey, scale_factor=0.5, mode="bilinear", antialias=True)
    return (torch.cat(bands, dim=2) + 1e-3).log()


def spectra(image: Tensor) -> tuple[Tensor, Tensor]:
    """From the power spectra of patches: their profiles, and the mean cepstrum of brightness.

    The profiles (count, SPECTRUM) are those of the calmest, typical and busiest patches, for
    brightness and for colour; noise is what the calmest hold. The cepstrum (count, 2, PATCH, PATCH)
    comes with the log spectrum. A ghost shows in it as a peak, and defocus as a ring.
    """
    grey = image.mean(1, keepdim=True)
    planes = torch.cat([grey, (image[:, :1] + image[:, 2:]) / 2 - image[:, 1:2]], 1)
    patches = planes.unfold(2, PATCH, PATCH * 2 // 3).unfold(3, PATCH, PATCH * 2 // 3).flatten(2, 3)
    taper = torch.hann_window(PATCH, device=image.device).sqrt()
    patches = (patches - patches.mean((3, 4), keepdim=True)) * (taper[:, None] * taper)
    power = torch.view_as_real(torch.fft.rfft2(patches, norm="ortho")).square().sum(-1) + 3e-8
    profiles = (power.flatten(3) @ _rings().to(image)).log()
    profiles = profiles.quantile(image.new_tensor([0.1, 0.5, 0.9]), dim=2).movedim(0, 1)
    typical = power[:, 0].log().mean(1)
    cepstrum = torch.fft.irfft2(typical, (PATCH, PATCH))
    whole = torch.fft.fft2(cepstrum).real
    maps = torch.stack([torch.asinh(cepstrum / 0.02) / 2, whole / 4 + 2.5], 1)
    return profiles.flatten(1) / 4 + 2.5, torch.fft.fftshift(maps, (2, 3))


@cache
def _rings() -> Tensor:
    """(frequency, ring): the weights of a mean over each ring of a real FFT."""
    radius = torch.hypot(torch.fft.fftfreq(PATCH)[:, None], torch.fft.rfftfreq(PATCH))
    members = F.one_hot(((radius / 0.62) ** 0.8 * _RINGS).long().clamp_max(_RINGS - 1).flatten())
    return members / members.sum(0)


@cache
def _filters() -> Tensor:
    """For each direction, a first and a finer second derivative, elongated along the edge."""
    angle = torch.arange(DIRECTIONS)[:, None, None] * torch.pi / DIRECTIONS
    rows, columns = torch.arange(-3.0, 4)[:, None], torch.arange(-3.0, 4)
    across = columns * angle.cos() + rows * angle.sin()
    along = rows * angle.cos() - columns * angle.sin()
    window = torch.exp(-0.5 * ((across / 0.9) ** 2 + (along / 1.5) ** 2))
    wave = torch.cos(2.2 * across)
    wave = wave - (wave * window).sum((1, 2), keepdim=True) / window.sum((1, 2), keepdim=True)
    bank = torch.stack([across * window, wave * window], dim=1).reshape(-1, 1, 7, 7)
    return bank / bank.square().sum((2, 3), keepdim=True).sqrt()


def mirrored_to(image: Tensor, side: int) -> Tensor:
    """With mirror images beside and below it, if it is under `side`."""
    for axis in 2, 3:
        while image.shape[axis] < side:
            image = torch.cat([image, image.flip(axis)], axis)
    return image
