"""Ranking rival blur kernels by how well each explains the blurred image."""

import torch
from torch import Tensor
from torch.nn import functional as F

from unmar.blind.kernel_network import DeconvolutionState
from unmar.operators.fourier import transfer_function
from unmar.solvers.edges import gradients, roughness

# A kernel's estimated zeros are never quite in the right place, so they are partly filled in.
_ZERO_FILL = 0.1
_SPARSITY_WEIGHT = 0.7
# More pixels than this are scored in parts, which takes less memory and no more time.
_MOST_AT_ONCE = 600_000


def implausibility(state: DeconvolutionState) -> Tensor:
    """(2, batch): two terms that sum to about minus each kernel's log evidence per pixel.

    One term is Whittle's likelihood of the spectrum if the sharp image's falls as a power law. It
    charges for blur that the image does not show, and ignores phase. The other rewards a
    deconvolved image whose gradients are concentrated in few places, which takes the right phase.
    """
    if state.blurred.numel() > _MOST_AT_ONCE and len(state.kernel) == len(state.blurred) > 1:
        halves = torch.arange(len(state.kernel)).chunk(2)
        return torch.cat([implausibility(state.select(half)) for half in halves], 1)
    shape = state.blurred.shape[-2:]
    spectrum, rough = _periodic_spectrum(state.blurred), roughness(shape, state.blurred)
    transfer, noise = transfer_function(state.kernel, shape), state.noise**2
    gain, power = transfer.abs().square(), spectrum.abs().square()
    damping = rough * (noise + 0.004**2) / 0.06**2
    sharp = torch.fft.irfft2(spectrum * transfer.conj() / (gain + damping), shape)
    inside = slice(state.kernel.shape[-1] // 4 + 1, -(state.kernel.shape[-1] // 4) - 1)
    energy = gradients(sharp)[..., inside, inside].square().mean(1, keepdim=True) + 1e-12
    local = F.avg_pool2d(energy, 3, 1) / energy.mean((2, 3), keepdim=True)
    evenness = _SPARSITY_WEIGHT * (local + 0.05).log().mean((1, 2, 3))
    return torch.stack([_spectral_fit(power, gain, rough, noise), evenness])


def softest_fit(state: DeconvolutionState, width: float) -> Tensor:
    """The spectral term of the best round Gaussian of about that standard deviation, on average."""
    rough, noise = roughness(state.blurred.shape[-2:], state.blurred), state.noise**2
    power = _periodic_spectrum(state.blurred).abs().square()
    gains = (torch.exp(-rough * (share * width) ** 2)[None, None] for share in (0.6, 1, 1.5))
    return torch.stack([_spectral_fit(power, gain, rough, noise).mean() for gain in gains]).min()


def _spectral_fit(power: Tensor, gain: Tensor, rough: Tensor, noise: Tensor) -> Tensor:
    filled = gain + _ZERO_FILL * gain.mean((2, 3), keepdim=True)
    fits = [_whittle(power, filled / (rough + 1e-4) ** slope, noise) for slope in (1, 1.25, 1.5)]
    return torch.stack(fits).amin(0)


def _whittle(power: Tensor, form: Tensor, noise: Tensor) -> Tensor:
    """Minus the log likelihood of `power` under the best multiple of `form`, plus the noise."""
    signal = 0.005 * form
    for _ in range(6):
        weight = signal / (signal + noise)
        ratio = (weight * power / (signal + noise)).sum((2, 3), True) / weight.sum((2, 3), True)
        signal = signal * ratio.clamp_min(1e-2)
    return ((signal + noise).log() + power / (signal + noise)).mean((1, 2, 3))


def _periodic_spectrum(image: Tensor) -> Tensor:
    """The FFT without the mean and the cross that jumps at the frame would add (Moisan, 2011)."""
    jumps = torch.zeros_like(image)
    for axis in -2, -1:
        jump = image.select(axis, -1) - image.select(axis, 0)
        jumps.select(axis, 0).add_(jump)
        jumps.select(axis, -1).sub_(jump)
    rough = roughness(image.shape[-2:], image)
    whole, edges = torch.fft.rfft2(torch.stack([image, jumps]), norm="ortho")
    return torch.where(rough > 0, whole + edges / rough, 0)
