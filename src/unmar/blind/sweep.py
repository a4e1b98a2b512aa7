"""Shake that rolls the camera, as one smooth path through shift and roll.

Every place's kernel follows from the path, so all the patches of a picture share their evidence.
"""

from dataclasses import dataclass
from math import ceil

import numpy as np
import scipy
import torch
from torch import Tensor
from torch.nn import functional as F

from unmar.blind.kernel_fit import unit_sum
from unmar.operators.fourier import transfer_function

_MOMENTS, _DEGREE = 32, 3
# The cost of leaving the steady motion, for each coefficient. The line network measures length
# well, while each round on so small a patch shortens a kernel, so the first row is held firmly.
_STIFFNESS = (0.3, 0.3, 0.5), (0.001, 0.001, 0.05), (0.03, 0.03, 0.3)
_SOFTNESS = 0.35, 1.5
# Between neighbouring kernels of a field, the path's ends move by at most this many pixels.
_NODE_STEP, _MOST_CELLS = 1.6, 12


@dataclass(frozen=True)
class Sweep:
    """Legendre's coefficients (degree, 3) of the shift down, the shift across and the roll, over
    the exposure. The roll is in pixels at `arm` px from the middle. `softness` is the lens's sd."""

    path: Tensor
    arm: float
    softness: Tensor

    @classmethod
    def steady(cls, motion: Tensor, arm: float) -> Sweep:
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

    def fitted(self, kernels: Tensor, certainty: Tensor, places: Tensor, prior: Tensor) -> Sweep:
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
        found = scipy.optimize.minimize(
            cost, start, jac=True, bounds=[*bounds, _SOFTNESS], options={"maxiter": 10}
        )
        return unpacked(torch.tensor(found.x).to(prior))

    def _points(self, places: Tensor) -> Tensor:
        """(count, moment, 2): where a point at each place is seen."""
        poses = _basis() @ self.path
        return poses[:, :2] + poses[:, 2:] * tangents(places, self.arm)[:, None]


def tangents(places: Tensor, arm: float) -> Tensor:
    return places.flip(1) * torch.tensor([1, -1]) / arm


def _basis() -> Tensor:
    """(moment, degree). Each column has no mean, so every kernel is centred on its centroid."""
    time = torch.linspace(-1, 1, _MOMENTS)[:, None]
    basis = torch.special.legendre_polynomial_p(time, torch.arange(1.0, _DEGREE + 1))
    return basis - basis.mean(0)
