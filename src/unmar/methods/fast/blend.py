"""Allowing for a wrong model: a network blends the restoration with the input, place by place.

It sees what the restoration changed, the residual, and how sure the diagnosis was. It learned from
whole blind restorations, with wrong kernels, turning cameras, aliasing and false alarms among them.
"""

from math import log
from typing import NamedTuple

import torch
from scipy.special import expit
from torch import Tensor, nn
from torch.nn import functional as F

from unmar.damage import Blur, Shrinking
from unmar.methods.measurement import Measurement
from unmar.networks import weights
from unmar.networks.precision import mixed_precision
from unmar.networks.unet import UNet, high_pass

CONTEXT, _EMBEDDING = 12, 32
# If no more than this share is kept, there was nothing to undo, and the input keeps its own pixels.
_NEXT_TO_NOTHING = 0.02
# The residual as a share of the input's detail. A good kernel leaves about 0.1.
_SUSPECT, _HOPELESS, _FAINT_DETAIL = 0.3, 0.6, 0.01
# Noise alone can seem to leave this share of its power unexplained.
_BY_CHANCE = 0.2


class Choice(NamedTuple):
    """The input at the output's size and without its noise, the restoration, and the residual,
    each (batch, channels, height, width), and their context (batch, CONTEXT)."""

    cautious: Tensor
    restored: Tensor
    residual: Tensor
    context: Tensor


class BlendNetwork(nn.Module):
    """The share of the restoration to keep at each pixel, and a correction for its ringing.

    The correction is in units of what the restoration changed nearby, so it cannot act alone.
    """

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Sequential(
            nn.Linear(CONTEXT, _EMBEDDING), nn.SiLU(), nn.Linear(_EMBEDDING, _EMBEDDING), nn.SiLU()
        )
        self.unet = UNet(13, 4, (32, 48, 64), 1, _EMBEDDING)
        self.share = nn.Linear(_EMBEDDING, 1)

    def forward(self, choice: Choice) -> Tensor:
        cautious, restored, residual = (x.expand(-1, 3, -1, -1) for x in choice[:3])
        change, embedding = restored - cautious, self.embed(choice.context)
        details = change, high_pass(restored), high_pass(cautious), 2 * residual.mean(1, True)
        inputs = torch.cat([3 * restored - 1.5, torch.asinh(torch.cat(details, 1) / 0.02)], 1)
        with mixed_precision(inputs.device, also_cpu=True):
            gate, correction = self.unet(inputs, embedding).float().split([1, 3], 1)
        share = (gate + self.share(embedding)[..., None, None] + 2).sigmoid()
        size = F.avg_pool2d(change.abs().mean(1, True), 7, 1, 3, count_include_pad=False)
        blended = cautious + share * change + 0.5 * size * correction
        return blended.mean(1, keepdim=True) if choice.restored.shape[1] == 1 else blended


def context(
    seen: Measurement, shrinking: Shrinking | None, misfit: float, drift: float, residual: Tensor
) -> Tensor:
    blur = seen.blur or Blur.none()
    length, width, *_ = blur.record().values()
    # A trail that loops is thin, however far it strays. A background's deliberate blur is not.
    thickness = min(width, 1 / float((blur.psf**2).sum()) / max(length, 1))
    values = [
        seen.blur is not None,
        min(blur.log_odds, 8) / 4 if seen.blur else 0,
        3 * min(blur.log_error_ratio, 1),
        log(1 + length / 3.5),
        log(1 + thickness / 3.5),
        blur.gamma != 1,
        3 * min(drift, 1),
        100 * misfit,
        log(seen.noise / 0.01),
        log(float(residual.std()) / seen.noise + 0.2) if residual.numel() > 1 else 0,
        log(min(seen.grid[0][1], 8)),
        2 * expit(shrinking.aliased) if shrinking else 0,
    ]
    return residual.new_tensor([values])


def trust(choice: Choice) -> Tensor:
    """From 1 down to 0 where the kernel leaves much of the input's own detail unexplained.

    The network has met few kernels that are so wrong, as that of a moving subject is.
    """
    residual, image = (x.mean(1, keepdim=True) for x in (choice.residual, choice.cautious))
    # Every kernel keeps the mean, so an offset is no sign of a wrong one. The prior leaves it.
    offset = F.avg_pool2d(F.avg_pool2d(residual, 3, ceil_mode=True), 5, 1, 2, False, False)
    residual = residual - F.interpolate(offset, residual.shape[-2:], mode="bilinear")
    smooth, coarse = (F.avg_pool2d(x, 3, ceil_mode=True) for x in (residual, image))
    # White noise has a ninth of its power left in a mean of nine pixels, and so cancels here.
    power = F.avg_pool2d(residual.square(), 3, ceil_mode=True)
    unexplained = (9 * smooth.square() - power) / 8 - _BY_CHANCE * power
    powers = torch.cat([unexplained, high_pass(coarse).square()], 1)
    powers = F.avg_pool2d(powers, 5, ceil_mode=True)
    unexplained, detail = F.avg_pool2d(powers, 5, 1, 2, count_include_pad=False).split(1, 1)
    ratio = (unexplained.relu() / (detail + _FAINT_DETAIL**2)).sqrt()
    share = ((_HOPELESS - ratio) / (_HOPELESS - _SUSPECT)).clamp(0, 1)
    return F.interpolate(share, image.shape[-2:], mode="bilinear")


def blend(choice: Choice, limit: Tensor | float = 1.0) -> tuple[Tensor, float]:
    """The result, and the share of the restoration's change that it keeps."""
    result = weights.shipped(BlendNetwork, "blend").to(choice.restored.device)(choice)
    result = choice.cautious + limit * (result - choice.cautious)
    offered, kept = choice.restored - choice.cautious, result - choice.cautious
    share = float((kept * offered).sum() + 1e-9) / float(offered.square().sum() + 1e-9)
    return (result, min(share, 1)) if share > _NEXT_TO_NOTHING else (choice.cautious, 0.0)
