"""A round of blind deconvolution with nothing learned, for a kernel that is nearly right.

Where the network is unsure it hedges with a thick kernel, which over-sharpens. Edges that are
forced to be perfectly sharp pull the kernel back to its thin true shape.
"""

from dataclasses import replace
from math import ceil, log

from unmar.blind.kernel_fit import fit_kernel, neighbourhood, unit_sum
from unmar.blind.kernel_network import DeconvolutionState, deconvolve
from unmar.operators.fourier import filtered
from unmar.solvers.edges import gradients, half_quadratic

# The cost of an edge, and the share of the kernel's peak below which taps are dropped.
_EDGE_COST, _FAINTEST = 0.0003, 0.02


def refine_with_l0_edges(state: DeconvolutionState) -> DeconvolutionState:
    """Predict edges by deconvolving with a cost on their number (L0), and refit the kernel."""
    canvas = deconvolve(state)
    cost = _EDGE_COST + 3 * float(state.noise.mean()) ** 2
    couplings = [2 * cost * 2.5**n for n in range(ceil(log(50 / cost, 2.5)))]
    scene = half_quadratic(
        canvas.blurred, canvas.scene, canvas.transfer, couplings, lambda power, c: power > cost / c
    )
    edges, grid = gradients(scene), tuple(canvas.seen.shape)
    misfit = canvas.seen * (gradients(canvas.blurred) - filtered(edges, canvas.transfer, grid))
    kernel, _ = fit_kernel(state.kernel, neighbourhood(state.kernel, reach=1), edges, misfit)
    kernel = kernel * (kernel >= _FAINTEST * kernel.amax((2, 3), keepdim=True))
    height, width = state.blurred.shape[-2:]
    return replace(state, kernel=unit_sum(kernel), sharp=scene[..., :height, :width])
