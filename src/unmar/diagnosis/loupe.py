"""The network that looks closely at the strongest edges, to tell blur from a lens's softness."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from unmar.blind.regions import REGION, busiest
from unmar.diagnosis.features import mirrored_to
from unmar.networks import weights
from unmar.networks.precision import mixed_precision
from unmar.networks.unet import high_pass

_SIDE, _STEP, _COUNT = 64, 8, 12
# The log odds of blur, and four numbers about the kernel's shape, which only speed training.
_OUTPUTS, _HIDDEN = 5, 96


def patches(images: Tensor, count: int) -> Tensor:
    """(batch, count, side, side), in grey: those with the strongest edges, seldom overlapping."""
    grey = mirrored_to(images.mean(1, keepdim=True), _SIDE)
    small = F.avg_pool2d(grey, _STEP // 2)
    power = small.diff(dim=2)[..., 1:].square() + small.diff(dim=3)[..., 1:, :].square()
    # An edge counts if it is a step or more inside the patch, where both its sides show.
    scores = F.avg_pool2d(power[..., 1:-2, 1:-2], 2 * (_SIDE // _STEP - 2), 2)[:, 0]
    every, chosen = grey[:, 0].unfold(1, _SIDE, _STEP).unfold(2, _SIDE, _STEP), []
    batch, rows, columns = (torch.arange(n, device=grey.device) for n in scores.shape)
    for _ in range(count):
        best = scores.flatten(1).argmax(1)
        row, column = best // len(columns), best % len(columns)
        chosen.append(every[batch, row, column])
        down, across = (
            (1 - (line - at[:, None]).abs() / (_SIDE // _STEP - 1)).relu()
            for line, at in ((rows, row), (columns, column))
        )
        scores = scores * (1 - down[:, :, None] * across[:, None]) ** 3
    return torch.stack(chosen, 1)


class Loupe(nn.Module):
    """Each patch is seen alone, with its contrast levelled, and the results are pooled."""

    def __init__(self) -> None:
        super().__init__()
        self.head = nn.Conv2d(4, 24, 6, 2, 2)
        self.body = nn.Sequential(
            *(nn.ReLU(), nn.Conv2d(24, 40, 4, 2, 1), _Residual(40)),
            *(nn.Conv2d(40, 64, 2, 2), _Residual(64), _Residual(64)),
            *(nn.GroupNorm(1, 64), nn.Conv2d(64, _HIDDEN, 1), nn.ReLU()),
        )
        self.summary = nn.Linear(2 * _HIDDEN, _HIDDEN)
        self.alone = nn.Linear(_HIDDEN, _OUTPUTS)
        self.together = nn.Sequential(
            nn.Linear(2 * _HIDDEN, _HIDDEN), nn.SiLU(), nn.Linear(_HIDDEN, _OUTPUTS)
        )
        self.to(memory_format=torch.channels_last)

    def forward(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """What all of a picture's patches say, (batch, 5), and each, (batch, count, 5)."""
        x = patches.flatten(0, 1)[:, None]
        wide = F.pad(x, (1, 1, 1, 1), mode="replicate")
        down = wide[..., 2:, 1:-1] - wide[..., :-2, 1:-1]
        across = wide[..., 1:-1, 2:] - wide[..., 1:-1, :-2]
        contrast = (down.square() + across.square()).mean((2, 3), True).sqrt() + 0.005
        detail = torch.asinh(1.5 * torch.cat([across, down, 3 * high_pass(x)], 1) / contrast)
        inputs = torch.cat([detail, 2 * x - 1], 1).contiguous(memory_format=torch.channels_last)
        with mixed_precision(x.device):
            maps = self.body(self.head(inputs)).float()
        pooled = torch.cat([2 * maps.mean((2, 3)), maps.amax((2, 3)) / 2], 1)
        each = F.silu(self.summary(pooled)).unflatten(0, patches.shape[:2])
        return self.together(torch.cat([each.mean(1), each.amax(1)], 1)), self.alone(each)


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(1, width)
        self.first, self.second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
        nn.init.zeros_(self.second.weight)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(self.first(self.norm(x).relu()).relu())


def log_odds_of_blur(image: Tensor) -> float:
    """For an image (1, channels, height, width). It is the mean of looks from two sides."""
    network = weights.shipped(Loupe, "loupe").to(image.device)
    upright = patches(image[(..., *busiest(image, REGION))], _COUNT)
    return float(network(torch.cat([upright, upright.rot90(1, (2, 3))]))[0][:, 0].mean())
