"""A kernel that changes gently over the frame, as perspective and a lens's corners make it."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from unmar.blind.kernel import after_rounds
from unmar.blind.kernel_fit import unit_sum
from unmar.blind.l0 import refine_with_l0_edges
from unmar.blind.patches import Patches
from unmar.blind.pyramid import squared
from unmar.solvers.edges import gradients

# A patch's side is at least this many kernels' radii, and within these limits in pixels.
_RADII, _SIDES = 7, (160, 320)
_GROWTH, _NODES = 3, 3
# How many times more the slopes must explain than they would by chance: an F statistic.
_LEAST_F = 1.5


def tilted_field(image: Tensor, noise: float, psf: np.ndarray) -> Tensor | None:
    """Kernels (rows, columns, size, size) that are linear in the position, or None if one kernel
    explains the picture as well. They are fitted to the kernels of nine patches."""
    frame, radius = tuple(image.shape[-2:]), max(psf.shape) // 2 + _GROWTH
    side = min(round(min(frame) / 2.65), _SIDES[1])
    if side < max(_SIDES[0], _RADII * radius):
        return None
    patches = Patches.over(frame, side, _NODES)
    state = patches.state(image, noise, squared([psf], 2 * radius + 1))
    # They are not centred again: one that lost a faint tail would then stand apart from the rest.
    local = refine_with_l0_edges(after_rounds(3, state)).kernel[:, 0].cpu()

    places = F.pad(2 * patches.places / torch.tensor(frame), (1, 0), value=1)
    # A patch with faint edges says little about its kernel.
    weights = gradients(state.blurred)[..., 1:, 1:].square().mean((1, 2, 3)).cpu()[:, None] ** 0.35
    places, taps = weights * places, weights * local.flatten(1)
    planes = torch.linalg.pinv(places) @ taps
    level = places[:, :1] @ torch.linalg.pinv(places[:, :1]) @ taps
    slopes, rest = places @ planes - level, taps - places @ planes
    explained, left = (F.avg_pool2d(x.view_as(local), 2, 1).square().sum() for x in (slopes, rest))
    statistic = float(explained / 2 / (left / (len(local) - 3) + 1e-12))
    if statistic < _LEAST_F:
        return None
    # The slopes are shrunk by the share of them that is chance, and are not carried to the edge.
    nodes = torch.cartesian_prod(*[torch.linspace(-0.8, 0.8, _NODES)] * 2)
    kernels = (level[0] / weights[0]).lerp(planes[0] + nodes @ planes[1:], 1 - 1 / statistic)
    return unit_sum(kernels.view(_NODES, _NODES, *local.shape[1:]).relu())
