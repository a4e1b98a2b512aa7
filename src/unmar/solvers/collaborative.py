"""Wiener filtering of groups of similar patches, as in the second stage of BM3D.

A small convolutional network cannot see that a pattern repeats. This can, so their errors differ.
"""

from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional as F

from unmar.operators.base import mix_channels
from unmar.operators.fourier import cosine_matrix

_PATCH, _STRIDE, _REACH, _GROUP, _AT_ONCE = 7, 4, 10, 16, 256


def collaborative_wiener(y: Tensor, pilot: Tensor, sigma: float) -> Tensor:
    """For y (1, channels, height, width) with white noise, and a first estimate of the image."""
    if min(y.shape[-2:]) < 2 * _PATCH:
        return pilot
    colours, across = cosine_matrix(y.shape[1]).to(y), cosine_matrix(_GROUP).to(y)
    within = torch.kron(cosine_matrix(_PATCH), cosine_matrix(_PATCH)).to(y)
    both = mix_channels(colours, torch.cat([y, pilot])).flatten(0, 1).flatten(1)
    taps = torch.arange(_PATCH, device=y.device)
    offsets = (y.shape[-1] * taps[:, None] + taps).flatten()
    total, weight = torch.zeros_like(both).chunk(2)
    for corners in _similar(pilot.mean(1, keepdim=True)).split(_AT_ONCE):
        places = (corners[..., None] + offsets).flatten()
        patches = both.index_select(1, places).reshape(len(both), len(corners), _GROUP, -1)
        noisy, clean = (across @ (patches @ within.T)).chunk(2)
        gain = 1 - sigma**2 / (clean.square() + sigma**2)
        trust = 1 / (gain.square().sum((2, 3), keepdim=True) + 1)
        total.index_add_(1, places, (across.T @ (trust * gain * noisy) @ within).flatten(1))
        weight.index_add_(1, places, trust.expand_as(gain).flatten(1))
    return mix_channels(colours.T, (total / weight).reshape(y.shape))


def _similar(grey: Tensor) -> Tensor:
    """(groups, members): the flat index of each patch's corner. The first is the group's own."""
    (height, width), side = grey.shape[-2:], 2 * _REACH + 1
    rows, columns = (
        torch.tensor([*range(0, n - _PATCH, _STRIDE), n - _PATCH], device=grey.device)
        for n in (height, width)
    )
    padded, distances = F.pad(grey[0, 0], [_REACH] * 4, value=1e3), []
    for top in range(side):
        squares = (padded[top : top + height].unfold(1, width, 1) - grey[0, 0, :, None]).square_()
        down = reduce(torch.add, (squares[rows + tap] for tap in range(_PATCH)))
        distances.append(F.avg_pool1d(down, _PATCH, 1)[..., columns])
    every = torch.cat(distances, 1).mT.flatten(0, 1)
    every[:, side**2 // 2] = -1
    nearest = every.topk(_GROUP, largest=False).indices
    shifts = width * (nearest // side - _REACH) + nearest % side - _REACH
    return (width * rows[:, None] + columns).reshape(-1, 1) + shifts
