"""Least squares for a linear operator: plain, and pulled towards an estimate."""

from collections.abc import Sequence

import torch
from torch import Tensor

from unmar.operators import Chain, Convolution, KernelField, Mask, Operator
from unmar.operators.base import last_axes
from unmar.operators.extension import Extension
from unmar.operators.fourier import fast_shape, fast_size, filtered, transfer_function
from unmar.solvers.cg import conjugate_gradients

# Wiener filters reach beyond twice their kernel by about this many pixels.
_WIENER_ROOM = 24


def least_squares(operator: Operator, y: Tensor, iterations: int = 30) -> Tensor:
    """argmin |y - A x|^2, from the operator's own guess."""
    return conjugate_gradients(
        lambda x: operator.adjoint(operator(x)),
        operator.adjoint(y),
        operator.guess(y),
        1e-6,
        iterations,
    ).x


def proximal(
    operator: Operator,
    y: Tensor,
    x: Tensor,
    weight: float,
    tolerance: float = 1e-2,
    iterations: int = 30,
) -> Tensor:
    """argmin over z of |y - A z|^2 + weight |z - x|^2 = x + A' (A A' + weight)^-1 (y - A x).

    `tolerance` and `iterations` bound the conjugate gradients that apply the inverse.
    """
    misfit = y - operator(x)
    blur, *rest = operator.parts if isinstance(operator, Chain) else [operator]
    masks = [part for part in rest if isinstance(part, Mask)]
    if isinstance(blur, Convolution) and blur.boundary in ("unknown", "periodic") and rest == masks:
        return x + _deconvolve(blur, masks, misfit, weight, tolerance, iterations)
    dual = conjugate_gradients(
        lambda v: operator(operator.adjoint(v)) + weight * v, misfit, None, tolerance, iterations
    )
    return x + operator.adjoint(dual.x)


def local_wiener(
    operator: Operator, y: Tensor, x: Tensor, weight: float, iterations: int = 12
) -> Tensor:
    """Nearly `proximal`, for a `KernelField` with an unknown boundary and perhaps masks.

    The misfit is the true one, and each place mends it with the Wiener filter of its own kernel
    (Hirsch et al., 2011). Those filters are a field too. The border is completed with one kernel.
    """
    field, *masks = operator.parts if isinstance(operator, Chain) else [operator]
    assert isinstance(field, KernelField)
    kernels, shape, reach = field.kernels.to(y), field.input_shape, max(field.psf.shape)
    size = fast_size(2 * reach + _WIENER_ROOM) | 1
    transfer = transfer_function(kernels, (size, size))
    gain = transfer.abs().square()
    filters = torch.fft.irfft2(transfer.conj() / (gain + weight), (size, size))
    likeness = torch.fft.fftshift(torch.fft.irfft2(gain.mean((0, 1)), (size, size)))

    grid, margins = fast_shape([n + reach for n in shape]), [n // 2 for n in field.psf.shape]
    sides = zip(margins, grid, field.output_shape, strict=True)
    onto_grid = Extension(field.output_shape, [(m, g - n - m) for m, g, n in sides], "zero")
    penalty = weight / (transfer_function(likeness, grid).real.relu() + weight)
    unseen = 1 - onto_grid(_seen(masks, y))
    misfit = complete(onto_grid(y - operator(x)), unseen, penalty, 1e-2, iterations)
    rows, columns = (
        torch.arange(-(size // 2), n + size // 2) % g for n, g in zip(shape, grid, strict=True)
    )
    wiener = KernelField(torch.fft.fftshift(filters, (2, 3)), shape, "unknown")
    return x + wiener(misfit[..., rows[:, None], columns])


def complete(
    misfit: Tensor, unseen: Tensor, penalty: Tensor, tolerance: float, iterations: int
) -> Tensor:
    """Fill a circular grid where `unseen` is 1, so as to minimise sum penalty |FFT(misfit)|^2.

    Deconvolution is one division in the Fourier domain only if every pixel of the circle was
    seen. With penalty = weight / (|K|^2 + weight), the filled values are the ones for which that
    division solves the problem with those pixels left out. An iteration costs one pair of FFTs,
    and the first few remove the ringing.
    """

    def gradient(values: Tensor) -> Tensor:
        return filtered(values, penalty, tuple(unseen.shape)).mul_(unseen)

    misfit = misfit * (1 - unseen)
    return misfit - conjugate_gradients(gradient, gradient(misfit), None, tolerance, iterations).x


def _seen(masks: Sequence[Operator], like: Tensor, axes: int = 2) -> Tensor:
    seen = like.new_ones(like.shape[-axes:])
    for mask in masks:
        seen = mask(seen)
    return seen


def _deconvolve(
    blur: Convolution,
    masks: list[Mask],
    misfit: Tensor,
    weight: float,
    tolerance: float,
    iterations: int,
) -> Tensor:
    """A' (A A' + weight)^-1 misfit, where A is a circular convolution seen through a mask."""
    periodic = blur.boundary == "periodic"
    grid = blur.input_shape if periodic else fast_shape(blur.input_shape)
    last = [n - 1 for n in blur.psf.shape[-len(grid) :]]
    transfer = transfer_function(blur.psf.to(misfit), grid, None if periodic else last)
    inverse = 1 / (transfer.abs().square() + weight)
    seen = _seen(masks, misfit, len(grid))
    onto_grid = Extension(
        seen.shape, [(0, g - n) for g, n in zip(grid, seen.shape, strict=True)], "zero"
    )
    whole = complete(
        onto_grid(misfit), 1 - onto_grid(seen), weight * inverse, tolerance, iterations
    )
    step = filtered(whole, transfer.conj() * inverse, grid)
    return step[last_axes(map(slice, blur.input_shape))]
