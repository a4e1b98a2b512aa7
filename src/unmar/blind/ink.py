"""A kernel from marks on a plain ground, such as text, by the L0 priors of Pan et al. (2014).

Thin strokes vanish at coarse scales, where the network decides a kernel's shape. But they cover
little of the ground and have few edges, and blur adds to both.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from unmar.blind.kernel_fit import fit_kernel, unit_sum
from unmar.blind.kernel_network import DeconvolutionState, deconvolve
from unmar.blind.pyramid import Pyramid
from unmar.blind.regions import busiest
from unmar.operators.fourier import filtered
from unmar.solvers.edges import divergence, gradients, roughness

_WINDOW, _RADIUS = 208, 18
# The falling cost of an edge in the rounds at each scale, and how many edges a marked pixel costs.
_COSTS, _INK = np.geomspace(0.02, 0.004, 9).tolist(), 3
_OVERSHOOT, _FAINTEST = 1.5, 0.03
# A page keeps up to 0.6 of its contrast in 8 x 8 cells, and a portrait before a wall about 0.9.
_MOST_COARSE = 0.75


def may_be_ink(image: Tensor) -> bool:
    """Whether a third of the pixels are about as light as the lightest, or as the darkest, and
    much of the contrast vanishes at a coarse scale."""
    grey = image[(..., *busiest(image, _WINDOW))].mean(1)
    if F.adaptive_avg_pool2d(grey, 8).std() > _MOST_COARSE * grey.std():
        return False
    darkest, dark, light, lightest = grey.quantile(grey.new_tensor([0.03, 0.33, 0.67, 0.97]))
    return bool(min(dark - darkest, lightest - light) < 0.18 * (lightest - darkest))


def kernel_from_ink(image: Tensor, noise: float, largest_radius: int) -> np.ndarray:
    window = image[(..., *busiest(image, _WINDOW))]
    # The ground is made the light side.
    window = window if window.median() > window.mean() else -window
    pyramid = Pyramid(window, image.new_tensor(noise), min(largest_radius, _RADIUS))
    state = None
    for scale in pyramid.scales:
        state = pyramid.enter(scale, state)
        for cost in _COSTS:
            state = _round(state, cost)
    assert state is not None
    return state.kernel[0, 0].cpu().numpy()


def _round(state: DeconvolutionState, cost: float) -> DeconvolutionState:
    """Half-quadratic splitting for the marks, and then the kernel that fits their edges."""
    canvas, ground = deconvolve(state), state.blurred.flatten().quantile(0.8)
    marks = blurred = canvas.blurred - ground
    grid, transfer = tuple(canvas.seen.shape), canvas.transfer
    data, gain = transfer.conj() * torch.fft.rfft2(blurred), transfer.abs().square()
    for coupling in np.geomspace(2 * cost, 3, 7).tolist():
        slopes, tie = gradients(marks), min(coupling, 0.3)
        edges = slopes * (slopes.square().sum(1, keepdim=True) > cost / coupling)
        ink = (marks * (marks.square() > _INK * cost / tie)).clamp_max(0)
        pull = torch.fft.rfft2(coupling * divergence(edges) + tie * ink)
        marks = torch.fft.irfft2(
            (data + pull) / (gain + coupling * roughness(grid, marks) + tie), grid
        )
    edges = gradients(marks)
    misfit = canvas.seen * (gradients(blurred) - filtered(edges, transfer, grid))
    # Any tap may grow, since a ghost can lie far from the rest of the kernel.
    fitted, _ = fit_kernel(
        state.kernel, torch.ones_like(state.kernel), edges, misfit, iterations=40
    )
    kernel = torch.lerp(state.kernel, fitted, _OVERSHOOT)
    kernel = unit_sum(kernel * (kernel >= _FAINTEST * kernel.max()))
    height, width = state.blurred.shape[-2:]
    return replace(state, kernel=kernel, sharp=marks[..., :height, :width] + ground)
