"""Deciding whether a whole image is blurred."""

from functools import cache
from math import log

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from unmar.networks import weights

_DIRECTIONS, _LEVELS = 8, 4
_BANDS, _STATISTICS, _CONDITIONS = 2 * _LEVELS, 3, 5


def sharpness(image: Tensor) -> Tensor:
    """(direction, band * statistic): the log strength of oriented detail at each scale.

    The statistics run from the typical response to the very strongest. Blur weakens even the
    strongest, whereas a shallow depth of field leaves the subject sharp.
    """
    grey, bands = image.mean(1, keepdim=True), []
    for _ in range(_LEVELS):
        grey = F.pad(grey, [max(7 - min(grey.shape[-2:]), 0)] * 4, mode="replicate")
        power = F.conv2d(grey, _filters().to(grey))[0].flatten(1).square_()
        fourth = power.square()
        norms = (
            power.mean(1) ** (1 / 2),
            fourth.mean(1) ** (1 / 4),
            fourth.square_().mean(1) ** (1 / 8),
        )
        bands.append(torch.stack(norms, dim=1).reshape(_DIRECTIONS, -1))
        grey = F.interpolate(grey, scale_factor=0.5, mode="bilinear", antialias=True)
    return (torch.cat(bands, dim=1) + 1e-3).log()


def conditions(image: Tensor, noise: float, jpeg_error: float, missing_share: float) -> Tensor:
    """What else the classifier should know, since it too changes how much detail there is."""
    size = log(image[0, 0].numel() / 200**2) / 2
    level = log(max(noise, 0.001) / 0.01)
    return image.new_tensor([level, 30 * jpeg_error, 3 * missing_share, size, image.shape[1] == 1])


class BlurClassifier(nn.Module):
    """The log odds of blur. Every direction is treated alike, then the results are pooled."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        features = _BANDS * _STATISTICS
        self.each = nn.Sequential(
            nn.Linear(3 * features + _CONDITIONS + 1, width),
            nn.SiLU(),
            nn.Linear(width, width),
            nn.SiLU(),
        )
        self.all = nn.Sequential(nn.Linear(2 * width, width), nn.SiLU(), nn.Linear(width, 1))

    def forward(self, detail: Tensor, context: Tensor) -> Tensor:
        level = detail.mean((1, 2), keepdim=True)
        usual = detail.mean(1, keepdim=True).expand_as(detail)
        beside = (detail.roll(1, 1) + detail.roll(-1, 1)) / 2
        shared = torch.cat([context[:, None], level + 3.5], dim=2).expand(-1, _DIRECTIONS, -1)
        inputs = [2 * (usual - level), 4 * (detail - usual), 8 * (detail - beside), shared]
        hidden = self.each(torch.cat(inputs, dim=2))
        return self.all(torch.cat([hidden.mean(1), hidden.amax(1)], dim=1))[:, 0]


def blur_log_odds(image: Tensor, noise: float, jpeg_error: float, missing_share: float) -> float:
    """For an image (1, channels, height, width) of at most about 512 px a side."""
    image = image.cpu()
    context = conditions(image, noise, jpeg_error, missing_share)
    return float(_shipped_classifier()(sharpness(image)[None], context[None]))


@cache
def _shipped_classifier() -> BlurClassifier:
    return weights.load(BlurClassifier, weights.SHIPPED / "blur.safetensors")


@cache
def _filters() -> Tensor:
    """For each direction, a first and a finer second derivative, elongated along the edge."""
    angle = torch.arange(_DIRECTIONS)[:, None, None] * torch.pi / _DIRECTIONS
    rows, columns = torch.arange(-3.0, 4)[:, None], torch.arange(-3.0, 4)
    across = columns * angle.cos() + rows * angle.sin()
    along = rows * angle.cos() - columns * angle.sin()
    window = torch.exp(-0.5 * ((across / 0.9) ** 2 + (along / 1.5) ** 2))
    wave = torch.cos(2.2 * across)
    wave = wave - (wave * window).sum((1, 2), keepdim=True) / window.sum((1, 2), keepdim=True)
    bank = torch.stack([across * window, wave * window], dim=1).reshape(-1, 1, 7, 7)
    return bank / bank.square().sum((2, 3), keepdim=True).sqrt()
