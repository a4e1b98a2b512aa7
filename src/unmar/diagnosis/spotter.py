"""The network that sees dust, hairs, cracks and scratches, and what lies under them."""

from collections.abc import Sequence
from math import nan
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from unmar.networks import weights
from unmar.networks.precision import mixed_precision
from unmar.networks.unet import UNet, high_pass

# The side of the squares that each have one vote.
CELL = 16
_WIDTHS, _EMBEDDING = (32, 48, 64, 96), 8
_USUAL_ERROR = 0.04
_VOTE_RANKS, _PIXEL_RANKS = (0, 3, 12), (10, 80, 600)


class Sighting(NamedTuple):
    """Maps (count, channels, height, width).

    `log_odds` are those of a mark at each pixel. If there is one, it added `veil` to the picture,
    give or take `error`. `votes` are the log odds of a plain mark in each cell.
    """

    log_odds: Tensor
    veil: Tensor
    error: Tensor
    votes: Tensor

    @property
    def expected(self) -> Tensor:
        """The veil, allowing for the chance that there is no mark."""
        return self.log_odds.sigmoid() * self.veil


class Spotter(nn.Module):
    """A U-Net gives the maps, and a logistic regression on their `summary` gives the decision."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Linear(2, _EMBEDDING)
        self.unet = UNet(10, 8, _WIDTHS, 1, _EMBEDDING)
        self.vote = nn.Sequential(nn.Linear(_WIDTHS[-1], 48), nn.SiLU(), nn.Linear(48, 1))
        self.decision = nn.Linear(len(_VOTE_RANKS) + len(_PIXEL_RANKS) + 3, 1)

    def forward(self, image: Tensor, tone: Tensor) -> Sighting:
        """`tone` (count,) is NaN at the first look. For a picture that is known to have marks, it
        runs from -1 if all of them are dark to 1 if all are light."""
        detail, light, dark = high_pass(image), _top_hat(image), -_top_hat(-image)
        features = torch.cat([2 * detail.mean(1, keepdim=True), light, dark], 1)
        inputs = torch.cat([3 * (image - 0.5), features * (features.abs() + 0.02).rsqrt() * 4], 1)
        embedding = self.embed(torch.stack([tone.isfinite().to(tone), tone.nan_to_num()], 1))
        with mixed_precision(image.device, also_cpu=True):
            maps, deepest = self.unet.with_features(inputs, embedding)
        odds, error, a, b, c, rest = maps.float().split([1, 1, 1, 1, 1, 3], 1)
        veil = a * detail + b * light + c * dark + rest / 8
        votes = self.vote(deepest.float().movedim(1, -1)).movedim(-1, 1)
        return Sighting(3 * odds - 3, veil, _USUAL_ERROR * error.clamp(-3, 3).exp(), 3 * votes - 2)


def summary(views: Sequence[Sighting]) -> Tensor:
    """(count, features): the surest cells and pixels, the usual cell, the area, and the veil."""
    votes = torch.cat([seen.votes.flatten(1) for seen in views], 1)
    pixels = torch.cat([seen.log_odds.flatten(1) for seen in views], 1)
    sure = [(seen.expected * (seen.log_odds > 1)).square().mean(1).flatten(1) for seen in views]
    energy = torch.cat(sure, 1).sum(1)
    area = torch.full_like(votes[:, 0], votes.shape[1] / CELL**2)
    others = torch.stack([votes.mean(1), area.log(), (energy + 0.3).log()], 1)
    return torch.cat([_ranked(votes, _VOTE_RANKS), _ranked(pixels, _PIXEL_RANKS), others], 1)


def _ranked(values: Tensor, ranks: Sequence[int]) -> Tensor:
    """The values that so many others exceed."""
    best = values.topk(min(max(ranks) + 1, values.shape[1])).values
    return best[:, [min(rank, best.shape[1] - 1) for rank in ranks]]


def tone_of(veil: Tensor) -> float:
    """The light marks' share of a veil's energy, less the dark ones'."""
    grey = veil.mean(1)
    return float((grey * grey.abs()).sum() / (grey.square().sum() + 1e-9))


def look(image: Tensor, tone: float = nan) -> Sighting:
    """For an image (1, channels, height, width) of at most about a megapixel."""
    network = weights.shipped(Spotter, "spotter").to(image.device)
    seen: Sighting = network(image.expand(-1, 3, -1, -1), image.new_tensor([tone]))
    return seen._replace(veil=seen.veil.mean(1, keepdim=True)) if image.shape[1] == 1 else seen


def log_odds_of_marks(views: Sequence[Sighting]) -> float:
    """From first looks at a picture, or at parts of it."""
    features = summary(views)
    return float(weights.shipped(Spotter, "spotter").to(features.device).decision(features))


def _top_hat(image: Tensor) -> Tensor:
    """What is lighter than its surroundings and under 7 px wide."""
    return image - _dilated(-_dilated(-image))


def _dilated(x: Tensor) -> Tensor:
    x = F.pad(x, (3, 3, 3, 3), mode="replicate")
    for step in 1, 2, 3:
        x = torch.maximum(x[..., step:, :], x[..., :-step, :])
        x = torch.maximum(x[..., step:], x[..., :-step])
    return x
