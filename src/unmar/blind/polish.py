"""A round of blind deconvolution with nothing learned, for a kernel that is nearly right.

Where the network is unsure it hedges with a thick kernel, which over-sharpens. Edges that are
forced to be perfectly sharp pull the kernel back to its thin true shape.
"""

from dataclasses import replace

import torch
from torch import Tensor

from unmar.blind.kernel_fit import fit_kernel, neighbourhood, unit_sum
from unmar.blind.kernel_network import Guess, deconvolve, gradients, roughness
from unmar.operators.fourier import filtered

_FAINTEST_TAP = 0.02


def polish(guess: Guess) -> Guess:
    """Predict edges by deconvolving with a cost on their number (L0), and refit the kernel."""
    canvas = deconvolve(guess)
    cost = 0.0003 + 3 * float(guess.noise.mean()) ** 2
    scene = _fewest_edges(canvas.blurred, canvas.scene, canvas.transfer, cost)
    edges, grid = gradients(scene), tuple(canvas.seen.shape)
    misfit = canvas.seen * (gradients(canvas.blurred) - filtered(edges, canvas.transfer, grid))
    kernel, _ = fit_kernel(guess.kernel, neighbourhood(guess.kernel, 1), edges, misfit)
    kernel = kernel * (kernel >= _FAINTEST_TAP * kernel.amax((2, 3), keepdim=True))
    height, width = guess.blurred.shape[-2:]
    return replace(guess, kernel=unit_sum(kernel), sharp=scene[..., :height, :width])


def _fewest_edges(blurred: Tensor, scene: Tensor, transfer: Tensor, cost: float) -> Tensor:
    """Half-quadratic splitting for |blurred - kernel * x|^2 + cost (pixels with a gradient)."""
    grid = tuple(blurred.shape[-2:])
    data, gain = transfer.conj() * torch.fft.rfft2(blurred), transfer.abs().square()
    coupling, rough = 2 * cost, roughness(grid, blurred)
    while coupling < 100:
        slopes = gradients(scene)
        down, across = (slopes * (slopes.square().sum(1, True) > cost / coupling)).split(1, dim=1)
        pull = torch.fft.rfft2(down - down.roll(-1, 2) + across - across.roll(-1, 3))
        scene = torch.fft.irfft2((data + coupling * pull) / (gain + coupling * rough), grid)
        coupling *= 2.5
    return scene
