"""The network that looks at an image and says what seems to have happened to it."""

from itertools import pairwise
from math import exp, log
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from unmar.diagnosis import features
from unmar.networks import weights
from unmar.networks.precision import mixed_precision
from unmar.networks.unet import high_pass

NOISE_OFFSET, USUAL_NOISE = 0.002, 0.01
_WIDTHS, _POOLED, _HIDDEN = (24, 48, 64, 96), 48, 192


class Impression(NamedTuple):
    """The log odds of each kind of damage, the noise's sd, and its grain in pixels."""

    blur: float
    jpeg: float
    lowres: float
    missing: float
    aliased: float
    noise: float
    grain: float


class Inspector(nn.Module):
    """Local evidence at four scales is pooled over the image, and joined with `features`."""

    def __init__(self) -> None:
        super().__init__()
        self.head = nn.Conv2d(6, _WIDTHS[0], 4, stride=2, padding=1)
        self.downs = nn.ModuleList(nn.Conv2d(a, b, 2, stride=2) for a, b in pairwise(_WIDTHS))
        self.views = nn.ModuleList(nn.Conv2d(3, width, 3, padding=1) for width in _WIDTHS[1:])
        self.fine = nn.Conv2d(_WIDTHS[0], _WIDTHS[0], 3, padding=1)
        self.blocks = nn.ModuleList(_Residual(width) for width in _WIDTHS[1:])
        self.votes = nn.ModuleList(nn.Conv2d(width, _POOLED, 1) for width in _WIDTHS[1:])
        self.cepstrum = nn.Sequential(
            nn.Conv2d(2, 24, 4, 2, 1),
            nn.ReLU(),
            nn.Conv2d(24, 32, 3, 2, 1),
            _Residual(32),
            nn.Conv2d(32, 32, 3, 2, 1),
        )
        self.direction = nn.Sequential(
            nn.Linear(3 * features.SHARPNESS + 1, 64), nn.SiLU(), nn.Linear(64, 64), nn.SiLU()
        )
        joined = 2 * (3 * _POOLED + 32 + 64) + features.SPECTRUM + 3
        self.first = nn.Sequential(nn.Linear(joined, _HIDDEN), nn.LayerNorm(_HIDDEN))
        self.second = nn.Sequential(nn.SiLU(), nn.Linear(_HIDDEN, _HIDDEN), nn.SiLU())
        self.tail = nn.Linear(2 * _HIDDEN, len(Impression._fields))
        self.local = nn.Linear(_POOLED, len(Impression._fields))
        self.to(memory_format=torch.channels_last)

    def forward(self, image: Tensor, filled: Tensor) -> tuple[Tensor, list[Tensor]]:
        """From (count, 3, height, width) and the share of each that was filled in: (count, 7), and
        the same for each place, (count, rows, columns, 7), at three scales. Those speed training.
        """
        with torch.no_grad():
            detail, (profiles, cepstrum) = features.sharpness(image), features.spectra(image)
            size = image.new_full(filled.shape, min(log(image[0, 0].numel() / 160**2), 1.5) / 2)
            is_grey = (image[:, 0] == image[:, 1]).flatten(1).all(1)
            facts = torch.cat([profiles, torch.stack([3 * filled, size, is_grey], 1)], 1)
        with mixed_precision(image.device, also_cpu=True):
            maps = [*self._local(image), self.cepstrum(cepstrum)]
        maps = [torch.asinh(each.float().movedim(1, -1)) for each in maps]
        pooled = [statistic for each in maps for statistic in _pooled(each)]
        hidden = self.first(torch.cat([*pooled, *self._by_direction(detail), facts], 1))
        whole = self.tail(torch.cat([F.silu(hidden), self.second(hidden)], 1))
        return whole, [self.local(each) for each in maps[:-1]]

    def _local(self, image: Tensor) -> list[Tensor]:
        inputs = torch.cat([3 * (image - 0.5), _detail(image)], 1)
        x = self.head(inputs.contiguous(memory_format=torch.channels_last))
        x = self.fine(x.relu()).relu() + x
        small, maps = F.avg_pool2d(image, 2), []
        for down, view, block, vote in zip(
            self.downs, self.views, self.blocks, self.votes, strict=True
        ):
            small = F.avg_pool2d(small, 2)
            x = block(down(x) + view(_detail(small)))
            maps.append(vote(x))
        return maps

    def _by_direction(self, detail: Tensor) -> tuple[Tensor, Tensor]:
        """Every direction is treated alike, and the results are pooled."""
        level = detail.mean((1, 2), keepdim=True)
        usual = detail.mean(1, keepdim=True).expand_as(detail)
        beside = (detail.roll(1, 1) + detail.roll(-1, 1)) / 2
        contrasts = 2 * (usual - level), 4 * (detail - usual), 8 * (detail - beside)
        hidden = self.direction(torch.cat([*contrasts, level.expand_as(detail)[..., :1] + 3.5], 2))
        return hidden.mean(1), hidden.amax(1)


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        change = self.second(self.first(x.relu()).relu())
        return F.layer_norm((x + change).movedim(1, -1), x.shape[1:2]).movedim(-1, 1)


def _detail(image: Tensor) -> Tensor:
    """Fine detail in brightness and two colours, compressed so that faint and strong both show."""
    red, green, blue = high_pass(image).split(1, 1)
    detail = torch.cat([(red + green + blue) / 3, red - blue, red + blue - 2 * green], 1)
    return detail * (detail.abs() + 0.002).rsqrt() * 6


def _pooled(votes: Tensor) -> tuple[Tensor, Tensor]:
    """The mean, and a mean that few places can raise. Neither depends on the image's size."""
    votes = votes.flatten(1, 2)
    return votes.mean(1), ((3 * votes).logsumexp(1) - log(votes.shape[1])) / 3


def inspect(image: Tensor, filled: float = 0) -> Impression:
    """For an image (1, channels, height, width) of at most about 512 px a side."""
    image = features.mirrored_to(image.expand(-1, 3, -1, -1), features.PATCH)
    network = weights.shipped(Inspector, "inspector").to(image.device)
    *odds, level, grain = network(image, image.new_tensor([filled]))[0][0].tolist()
    return Impression._make([*odds, from_level(level), max(grain, 0)])


def to_level(std: float) -> float:
    """Noise as the networks write it: on a log scale where faint noise and none are alike."""
    return log((std + NOISE_OFFSET) / USUAL_NOISE)


def from_level(level: float) -> float:
    return max(USUAL_NOISE * exp(level) - NOISE_OFFSET, 0)
