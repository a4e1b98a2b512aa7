"""Shake that rolls the camera, as one smooth path through shift and roll.

Every place's kernel follows from the path, so all the patches of a picture share their evidence.
"""

from dataclasses import dataclass, replace
from math import ceil, hypot

import numpy as np
import torch
from scipy import optimize
from torch import Tensor
from torch.nn import functional as F

from unmar.blind.evidence import implausibility, softest_fit
from unmar.blind.kernel import Estimate, after_rounds
from unmar.blind.kernel_fit import unit_sum
from unmar.blind.l0 import refine_with_l0_edges
from unmar.blind.lines import LONGEST, PATCH, LineNetwork
from unmar.blind.patches import Patches
from unmar.blind.pyramid import squared
from unmar.networks import weights
from unmar.operators.fourier import fast_size, transfer_function
from unmar.operators.gamma import GAMMA
from unmar.solvers.edges import gradients

_MOMENTS, _DEGREE = 32, 3
# The patches' side, the network's rounds on them, and how far beyond each round the path is sent.
_SIDE, _ROUNDS, _OVERSHOOT = 100, 4, 1.5
# The cost of leaving the steady motion, for each coefficient. A patch's kernel tapers at its ends,
# because the roll differs even within the patch, and that alone would shorten the path each round.
_STIFFNESS = (0.04, 0.04, 0.06), (0.001, 0.001, 0.05), (0.03, 0.03, 0.3)
_SOFTNESS = 0.35, 1.5
# Between neighbouring kernels of a field, the path's ends move by at most this many pixels.
_NODE_STEP, _MOST_CELLS = 1.6, 12
# Roll is sought in pictures of at least this side, from this many pixels at the end of the arm.
_LEAST_SIDE, _LEAST_ROLL = 192, 4
# The share of the line network's prior that is taken out, since the patches have one between them.
_PRIOR_SHARE = 0.9
# A sweep is refined from these log odds of roll. At the second it needs no lead over one kernel,
# and the third is the lead that each unit of those log odds is worth.
_LEAST_ROLLING, _LIKELY_ROLLING, _ROLLING_WEIGHT = 0.1, 0.3, 0.15


@dataclass(frozen=True)
class Sweep:
    """Legendre's coefficients (degree, 3) of the shift down, the shift across and the roll, over
    the exposure. The roll is in pixels at `arm` px from the middle. `softness` is the lens's sd."""

    path: Tensor
    arm: float
    softness: Tensor

    @classmethod
    def steady(cls, motion: Tensor, arm: float) -> "Sweep":
        """From the whole shift down, shift across and roll."""
        return cls(F.pad(motion[None] / 2, (0, 0, 0, _DEGREE - 1)), arm, torch.tensor(0.5))

    def spectra(self, places: Tensor, size: int) -> Tensor:
        """The transfer function at each place, on a square grid."""
        points, waves = self._points(places), torch.fft.fftfreq(size)[:, None]
        lens = (-2 * (torch.pi * self.softness * waves) ** 2).exp()
        angles = -2 * torch.pi * waves * points.movedim(-1, 0)[:, :, None]
        down, across = torch.complex(lens * angles.cos(), lens * angles.sin())
        return down @ across[:, : size // 2 + 1].mT / _MOMENTS

    def kernels(self, places: Tensor, size: int) -> Tensor:
        """(count, 1, size, size)."""
        kernels = torch.fft.irfft2(self.spectra(places, size), (size, size))
        kernels = torch.fft.fftshift(kernels, (1, 2))[:, None]
        return unit_sum(kernels * (kernels > 0.02 * kernels.amax((2, 3), keepdim=True)))

    def radius(self, frame: tuple[int, ...]) -> int:
        """Of a square that holds the kernel of any place."""
        corners = torch.cartesian_prod(*(torch.tensor([-n / 2, n / 2]) for n in frame))
        return ceil(float(self._points(corners).abs().max() + 2 * self.softness))

    def field(self, frame: tuple[int, ...]) -> Tensor:
        """(rows, columns, size, size): kernels from corner to corner of the frame."""
        rate = float((_basis() @ self.path)[:, 2].abs().max()) / self.arm
        counts = [min(max(ceil(n * rate / _NODE_STEP), 2), _MOST_CELLS) + 1 for n in frame]
        lattice = (torch.linspace(-n / 2, n / 2, k) for n, k in zip(frame, counts, strict=True))
        kernels = self.kernels(torch.cartesian_prod(*lattice), 2 * self.radius(frame) + 1)
        return kernels[:, 0].unflatten(0, counts)

    def fitted(self, kernels: Tensor, certainty: Tensor, places: Tensor, prior: Tensor) -> "Sweep":
        """The sweep that is nearest to these kernels, where each frequency has its certainty,
        and whose path stays near the `prior` one."""
        size = certainty.shape[1]
        target = transfer_function(kernels[:, 0], (size, size))

        def unpacked(values: Tensor) -> Sweep:
            return Sweep(values[:-1].view_as(prior), self.arm, values[-1])

        @torch.enable_grad()
        def cost(point: np.ndarray) -> tuple[float, np.ndarray]:
            sweep = unpacked(values := torch.tensor(point, dtype=prior.dtype, requires_grad=True))
            error = torch.view_as_real(sweep.spectra(places, size) - target).square().sum(-1)
            strain = (torch.tensor(_STIFFNESS) * (sweep.path - prior) ** 2).sum()
            total = 100 * (certainty * error).mean() + strain
            return total.item(), torch.autograd.grad(total, values)[0].double().numpy()

        start, bounds = [*self.path.flatten(), self.softness], [(None, None)] * prior.numel()
        found = optimize.minimize(
            cost, start, jac=True, bounds=[*bounds, _SOFTNESS], options={"maxiter": 10}
        )
        return unpacked(torch.tensor(found.x).to(prior))

    def _points(self, places: Tensor) -> Tensor:
        """(count, moment, 2): where a point at each place is seen."""
        poses = _basis() @ self.path
        return poses[:, :2] + poses[:, 2:] * _tangents(places, self.arm)[:, None]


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
        lines = motions[:, :2] + motions[:, 2:] * _tangents(patches.places, arm)[:, None]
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


def _tangents(places: Tensor, arm: float) -> Tensor:
    return places.flip(1) * torch.tensor([1, -1]) / arm


def _basis() -> Tensor:
    """(moment, degree). Each column has no mean, so every kernel is centred on its centroid."""
    time = torch.linspace(-1, 1, _MOMENTS)[:, None]
    basis = torch.special.legendre_polynomial_p(time, torch.arange(1.0, _DEGREE + 1))
    return basis - basis.mean(0)
