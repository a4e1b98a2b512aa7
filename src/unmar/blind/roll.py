"""Finding the sweep of a camera that rolled, from the blur of many patches."""

from dataclasses import dataclass, replace
from math import hypot

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from unmar.blind.evidence import implausibility, softest_fit
from unmar.blind.kernel import Estimate, after_rounds
from unmar.blind.kernel_fit import unit_sum
from unmar.blind.l0 import refine_with_l0_edges
from unmar.blind.lines import LONGEST, PATCH, LineNetwork
from unmar.blind.patches import Patches
from unmar.blind.pyramid import squared
from unmar.blind.sweep import Sweep, tangents
from unmar.networks import weights
from unmar.operators.fourier import fast_size
from unmar.operators.gamma import GAMMA
from unmar.solvers.edges import gradients

# The patches' side, the network's rounds on them, and how far beyond each round the path is sent.
_SIDE, _ROUNDS, _OVERSHOOT = 100, 4, 1.5
# Roll is sought in pictures of at least this side, from this many pixels at the end of the arm.
_LEAST_SIDE, _LEAST_ROLL = 192, 4
# The share of the line network's prior that is taken out, since the patches have one between them.
_PRIOR_SHARE = 0.9
# A sweep is refined from these log odds of roll. At the second it needs no lead over one kernel,
# and the third is the lead that each unit of those log odds is worth.
_LEAST_ROLLING, _LIKELY_ROLLING, _ROLLING_WEIGHT = 0.1, 0.3, 0.15


@dataclass(frozen=True)
class Motion:
    """The likeliest steady motion that rolls the camera, as a sweep.

    `moving` is the mean log odds in a patch of the likeliest motion of all against none, and
    `rolling` is that of the sweep against the likeliest motion without roll.
    """

    sweep: Sweep
    moving: float
    rolling: float

    @property
    def may_roll(self) -> bool:
        return self.rolling > _LEAST_ROLLING


def steady_motion(image: Tensor) -> Motion:
    """Try every shift and roll at a steady pace against the lines that the patches show."""
    frame = tuple(image.shape[-2:])
    arm, lengths = 0.4 * hypot(*frame), torch.arange(-LONGEST, LONGEST + 1.0, 2)
    if min(frame) < _LEAST_SIDE:
        return Motion(Sweep.steady(torch.zeros(3), arm), 0, -1)
    patches, network = Patches.over(frame, PATCH, 7), weights.shipped(LineNetwork, "lines")
    chances = network.to(image.device)(patches.cut(image).mean(1, keepdim=True))
    # A patch may hold something that moved by itself, so none has a veto.
    odds = torch.logaddexp((chances - _PRIOR_SHARE * network.usual).cpu(), torch.tensor(-3.0))

    def best(motions: Tensor) -> tuple[Tensor, float]:
        lines = motions[:, :2] + motions[:, 2:] * tangents(patches.places, arm)[:, None]
        scores = F.grid_sample(odds, lines.flip(2)[:, None] / LONGEST, "bilinear", "border", True)
        score, index = scores.mean(0).flatten().max(0)
        return motions[index], float(score)

    nearby, found = torch.linspace(-1, 1, 5), []
    for rolls, turns in (torch.zeros(1), torch.zeros(1)), (lengths[lengths >= _LEAST_ROLL], nearby):
        rough, _ = best(torch.cartesian_prod(lengths, lengths, rolls))
        found.append(best(rough + torch.cartesian_prod(nearby, nearby, turns)))
    (_, level), (motion, rolled) = found
    still = float(odds[..., LONGEST, LONGEST].mean())
    return Motion(Sweep.steady(motion, arm), max(rolled, level) - still, rolled - level)


def rolled_field(
    image: Tensor, noise: float, psf: np.ndarray, motion: Motion
) -> tuple[Tensor, Estimate] | None:
    """The field of the best sweep, if it explains the picture better than the one kernel does."""
    frame, sweep = tuple(image.shape[-2:]), motion.sweep
    patches, size = Patches.over(frame, _SIDE, 5), 2 * sweep.radius(frame) + 7
    state = patches.state(image, noise, sweep.kernels(patches.places, size))
    # Each round refits the kernel of every patch, and then the path to those kernels.
    for index in range(_ROUNDS + 1):
        new = after_rounds(1, state) if index < _ROUNDS else refine_with_l0_edges(state)
        kernels = torch.lerp(state.kernel, new.kernel, _OVERSHOOT).cpu()
        sweep = sweep.fitted(
            kernels, _certainty(new.sharp.cpu(), size), patches.places, motion.sweep.path
        )
        state = replace(new, kernel=sweep.kernels(patches.places, size).to(image))

    # The patches are compared on one support, which decides how much of each is scored.
    margin = max(psf.shape[0], psf.shape[1], size) // 2 - size // 2
    single = F.pad(squared([np.ones((1, 1)), psf], size + 2 * margin), [-margin] * 4).to(image)
    none, one, many = (
        implausibility(replace(state, kernel=unit_sum(kernels))).mean(1)
        for kernels in (single[:1], single[1:], state.kernel)
    )
    assert state.log_errors is not None
    if not (one - many).sum() + _ROLLING_WEIGHT * (motion.rolling - _LIKELY_ROLLING) > 0:
        return None
    field, (spectral, sparsity) = sweep.field(frame), (none - many).tolist()
    shape, error = softest_fit(state, 1) - many[0], state.log_errors[:, 1].mean()
    middle = sweep.kernels(torch.zeros(1, 2), size)[0, 0].numpy()
    return field, Estimate(
        middle, spectral, sparsity, float(shape), float(error), GAMMA, rolls=True
    )


def _certainty(sharp: Tensor, size: int) -> Tensor:
    """How strong each patch's edges are at each frequency, against the other patches' edges."""
    edges, count = gradients(sharp)[..., 1:, 1:], fast_size(size)
    side = edges.shape[-1]
    likeness = torch.fft.irfft2(torch.fft.rfft2(edges).abs().square().sum(1), (side, side))
    lags = torch.fft.fftfreq(count, 1 / count).round().long()
    taper = (1 - 2 * lags.abs() / min(count, side)).relu()
    power = torch.fft.rfft2(likeness[:, lags % side][:, :, lags % side] * taper[:, None] * taper)
    power = power.real.relu() + 1e-9
    power = power / (power.mean(0) + 0.3 * power.mean())
    return power + 0.1 * power.mean((1, 2), keepdim=True)
