"""One learned round of blind deconvolution."""

from dataclasses import dataclass, replace
from math import log
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from unmar.blind.kernel_fit import fit_kernel, neighbourhood, unit_sum
from unmar.networks.precision import mixed_precision
from unmar.networks.unet import UNet, high_pass
from unmar.operators.fourier import fast_shape, filtered, transfer_function
from unmar.solvers.edges import gradients, roughness
from unmar.solvers.proximal import complete

_EMBEDDING = 32


@dataclass(frozen=True)
class DeconvolutionState:
    """The state of blind deconvolution at one scale. Images are grey, with mean 0 and sd 1/4."""

    blurred: Tensor  # (batch, 1, height, width)
    noise: Tensor  # (batch, 1, 1, 1)
    sharp: Tensor  # like `blurred`
    kernel: Tensor  # (batch, 1, size, size), of odd size
    scale: float
    rounds: int = 0
    # (batch, 3), the network's view of its last round. These are logs of the error of a Wiener
    # filter: the old and the new kernel's over the true one's, and the new one's over no filter's.
    log_errors: Tensor | None = None

    def select(self, indices: Tensor) -> DeconvolutionState:
        parts = self.blurred, self.noise, self.sharp, self.kernel
        blurred, noise, sharp, kernel = (part[indices] for part in parts)
        log_errors = None if self.log_errors is None else self.log_errors[indices]
        return replace(
            self, blurred=blurred, noise=noise, sharp=sharp, kernel=kernel, log_errors=log_errors
        )


class KernelNetwork(nn.Module):
    """Deconvolve, predict sharp edges and which to trust, fit the kernel to them, and tidy it.

    The fit is differentiable, so the edges are trained for the kernel that they lead to. That is
    what keeps the kernel from shrinking to a dot, as it does with a plain denoiser.
    """

    def __init__(self, widths: tuple[int, ...] = (24, 40, 64), blocks: int = 1) -> None:
        super().__init__()
        self.embed = nn.Sequential(
            nn.Linear(6, _EMBEDDING), nn.SiLU(), nn.Linear(_EMBEDDING, _EMBEDDING), nn.SiLU()
        )
        self.edges = UNet(5, 5, widths, blocks, _EMBEDDING)
        self.tidy = UNet(4, 3, (16, 24), 1, _EMBEDDING)
        self.notice = nn.Linear(widths[-1], 64)
        self.judge = nn.Sequential(
            nn.Linear(2 * 64 + _EMBEDDING + 6, 96),
            nn.SiLU(),
            nn.Linear(96, 48),
            nn.SiLU(),
            nn.Linear(48, 3),
        )

    def forward(self, state: DeconvolutionState) -> DeconvolutionState:
        blurred, scene, plain, seen, transfer = deconvolve(state)
        height, width = state.blurred.shape[-2:]
        frame, grid = (..., slice(height), slice(width)), tuple(seen.shape)
        margins = 0, grid[1] - width, 0, grid[0] - height

        embedding, base = self.embed(_context(state)), scene[frame]
        views = plain[frame] - base, state.sharp - base, (state.blurred - base) / 2, high_pass(base)
        inputs = torch.cat([4 * base, *(16 * view for view in views)], dim=1)
        with mixed_precision(inputs.device, also_cpu=True):
            outputs, features = (x.float() for x in self.edges.with_features(inputs, embedding))
        change, extra, gates = outputs.split([1, 2, 2], dim=1)
        scene = scene + F.pad(0.05 * change, margins)
        trusted, ignored = (F.pad(gate.sigmoid(), margins) for gate in gates.split(1, dim=1))

        slopes = gradients(scene)
        edges = trusted * (slopes + F.pad(0.05 * extra, margins))
        model = edges + (1 - trusted) * (1 - ignored) * slopes
        misfit = seen * (gradients(blurred) - filtered(model, transfer, grid))
        support = neighbourhood(state.kernel)
        fitted, step = fit_kernel(state.kernel, support, edges, misfit)
        kernel = unit_sum(support * self._tidied(fitted, state.kernel, step, embedding))
        log_errors = self._judged(
            features, embedding, state.kernel, kernel.detach(), change.detach()
        )
        return replace(
            state, sharp=scene[frame], kernel=kernel, rounds=state.rounds + 1, log_errors=log_errors
        )

    def _judged(
        self, features: Tensor, embedding: Tensor, old: Tensor, new: Tensor, change: Tensor
    ) -> Tensor:
        noticed = self.notice(torch.asinh(features.flatten(2).mT)).relu()
        pooled = noticed.mean(1), (noticed.square().mean(1) + 1e-4).sqrt()
        smooth = F.avg_pool2d(torch.cat([new, new - old], 1), 3, 1, 1).split(1, 1)
        sizes = [x.square().sum((1, 2, 3)) for x in (new, 10 * (new - old), *smooth)]
        sizes += [change.square().mean((1, 2, 3)), change.abs().mean((1, 2, 3)) ** 2]
        signs = (torch.stack(sizes, 1) + 1e-7).log() / 2 + 2
        return self.judge(torch.cat([*pooled, embedding, signs], 1))

    def _tidied(self, fitted: Tensor, previous: Tensor, step: Tensor, embedding: Tensor) -> Tensor:
        peak = fitted.detach().amax((-2, -1), keepdim=True) + 1e-9
        views = 2 * fitted, 30 * fitted, 10 * previous, 100 * step
        inputs = torch.asinh(torch.cat(views, dim=1) / peak)
        gain, offset, pace = self.tidy(inputs, embedding).split(1, dim=1)
        kernel = torch.lerp(previous, fitted, 2 * pace.sigmoid())
        kernel = (kernel * torch.exp(torch.tanh(0.3 * gain)) + 0.02 * peak * offset).relu()
        return kernel + 1e-6 * (fitted + previous)


class Canvas(NamedTuple):
    """A state on a circular grid with room for the light from beyond the frame."""

    blurred: Tensor  # completed where it was not seen
    scene: Tensor  # deconvolved towards the last sharp image
    plain: Tensor  # deconvolved towards zero
    seen: Tensor
    transfer: Tensor


@torch.no_grad()
def deconvolve(state: DeconvolutionState) -> Canvas:
    height, width = state.blurred.shape[-2:]
    grid = fast_shape([n + state.kernel.shape[-1] + 1 for n in (height, width)])
    seen = F.pad(state.blurred.new_ones(height, width), (0, grid[1] - width, 0, grid[0] - height))
    transfer = transfer_function(state.kernel, grid)
    weight = roughness(grid, seen) * (state.noise**2 + 0.005**2) / 0.06**2
    power = transfer.abs().square()
    scene = _wrapped(state.sharp, grid)
    predicted = filtered(scene, transfer, grid)
    inverse = 1 / (power + 3 * weight)
    misfit = complete(
        _wrapped(state.blurred, grid) - predicted, 1 - seen, 3 * weight * inverse, 0, 8
    )
    blurred = predicted + misfit
    scene = scene + filtered(misfit, transfer.conj() * inverse, grid)
    plain = filtered(blurred, transfer.conj() / (power + weight), grid)
    return Canvas(blurred, scene, plain, seen, transfer)


def _wrapped(x: Tensor, grid: tuple[int, ...]) -> Tensor:
    """x extended to a circular grid by a ramp from each edge to the opposite one."""
    for size in reversed(grid):
        ramp = torch.linspace(0, 1, size - x.shape[-1], device=x.device)
        x = torch.cat([x, torch.lerp(x[..., -1:], x[..., :1], ramp)], dim=-1).mT
    return x.contiguous()


def _context(state: DeconvolutionState) -> Tensor:
    spread = -state.kernel.square().sum((1, 2, 3)).log() / 2 - 1
    noise = (state.noise.flatten().clamp(0.001, 0.2) / 0.01).log()
    area = min(log(state.blurred[0].numel() / 100**2), 2) / 2
    shared = noise.new_tensor([area, log(state.scale), state.scale == 1, state.rounds == 0])
    return torch.cat([spread[:, None], noise[:, None], shared.expand(len(noise), -1)], dim=1)
