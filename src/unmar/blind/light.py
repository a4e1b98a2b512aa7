"""Telling whether a blur acted on light or on the stored values.

A camera blurs light and then encodes it, so bright things spread further than dark ones.
Editors, and sensors' raw data, blur the stored values.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from unmar.blind.kernel import Estimate, largest_radius, likeliest
from unmar.blind.kernel_network import DeconvolutionState, deconvolve
from unmar.blind.pyramid import squared
from unmar.blind.regions import REGION, busiest
from unmar.blind.streaks import find_streaks
from unmar.operators.fourier import filtered
from unmar.operators.gamma import GAMMA, from_light, to_light
from unmar.solvers.edges import gradients, roughness

# Above this noise, the choice of gamma changes little and cannot be made reliably.
_MOST_NOISE = 0.016
# A wrong choice costs several dB either way. No simulated blur of stored values reached these.
_LEAST_EVIDENCE, _LAMP = 0.015, 1.8
# A kernel with a worse forecast than this is challenged by the marks that lamps may have left.
_DOUBTFUL = 0.45
_LEAST_LEAD, _MOST_STREAKS = 0.15, 10
# A camera's sharpening and compression take the evidence about this far below zero.
_LEAST_FOR_CAMERA = -0.12
# Compression alone takes it about half as far. Simulated blur of stored values lay below this.
_LEAST_FOR_JPEG = -0.055


def select_gamma(
    image: Tensor, noise: float, plain: Estimate, is_camera: bool, is_jpeg: bool = False
) -> Estimate:
    """The estimate made on stored values, with the right gamma, or one from a lamp's trail.

    An image with a camera's grain was surely blurred as light, so it takes strong evidence of
    linear values to overrule that.
    """
    if noise > _MOST_NOISE and not is_camera:
        return plain
    region = image[(..., *busiest(image, REGION))]
    # Stars and beads also leave bright trails, but in linear data, which 8 bits would not hold.
    may_show_lamps = is_camera or bool(((255 * region).round() - 255 * region).abs().max() < 0.01)
    is_in_doubt = may_show_lamps and plain.log_error_ratio > _DOUBTFUL
    if is_in_doubt and (streaks := find_streaks(region, 2 * largest_radius(region) + 1)):
        traced = likeliest([streak.light for streak in streaks[:_MOST_STREAKS]], region, noise)
        fits_spectrum = traced.spectral_gain > plain.spectral_gain
        if fits_spectrum and traced.advantage > plain.advantage + _LEAST_LEAD:
            return replace(traced, gamma=GAMMA)
    evidence, peak = _signs_of_light(image, noise, plain.psf)
    least = _LEAST_FOR_CAMERA if is_camera else _LEAST_FOR_JPEG if is_jpeg else _LEAST_EVIDENCE
    is_light = evidence > least
    is_light = is_light or (may_show_lamps and peak > _LAMP)
    return replace(plain, gamma=GAMMA) if is_light else plain


def _signs_of_light(image: Tensor, noise: float, kernel: np.ndarray) -> tuple[float, float]:
    """How much sparser gamma makes the deconvolved edges, and the brightest spot without it.

    The edges are compared with no correction and with the opposite one, all as stored values,
    so the noise and the kernel's faults are the same in each.
    """
    grey, size = image.mean(1, keepdim=True), max(kernel.shape) + 2
    level = grey.new_full((1, 1, 1, 1), noise / image.shape[1] ** 0.5)
    canvas = deconvolve(DeconvolutionState(grey, level, grey, squared([kernel], size).to(grey), 1))
    transfer, grid = canvas.transfer, tuple(canvas.seen.shape)
    damping = roughness(grid, grey) * (level**2 + 0.003**2) / 0.06**2
    inverse = transfer.conj() / (transfer.abs().square() + damping)
    plain = lit = filtered(canvas.blurred, inverse, grid)
    for _ in range(3):
        scene = lit.clamp(0, 1.2)
        glow = from_light(filtered(to_light(scene, GAMMA), transfer, grid), GAMMA)
        lit = filtered(canvas.blurred - glow + filtered(scene, transfer, grid), inverse, grid)
    rows, columns = (slice(size // 4 + 1, n - size // 4 - 1) for n in grey.shape[-2:])
    energy = gradients(torch.cat([plain, lit, 2 * plain - lit]))[..., rows, columns].square().sum(1)
    none, right, opposite = (energy + energy[0].mean()).log().mean((1, 2)).tolist()
    peak = float(F.avg_pool2d(plain[..., rows, columns], 2, 1).max())
    return none + opposite - 2 * right, peak
