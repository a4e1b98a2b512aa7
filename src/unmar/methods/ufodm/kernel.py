"""The two updates of a blur kernel: the paper's MAP estimate, and GibbsDDRM's Langevin steps."""

from collections.abc import Callable
from math import sqrt

import numpy as np
import torch
from torch import Tensor

from unmar.blind.kernel_fit import normal_equations, unit_sum
from unmar.methods.ufodm.settings import Settings
from unmar.operators.fourier import fast_shape, filtered


def misfit_gradient(
    kernel: Tensor, scene: Tensor, misfit: Tensor, noise: float
) -> Callable[[Tensor], Tensor]:
    """The gradient in k of |misfit - (k - kernel) * scene|^2 / (2 noise^2), on a circular grid."""
    size = kernel.shape[-1]
    normal, pull = (part / noise**2 for part in normal_equations(scene, misfit, size))
    grid = fast_shape([2 * size - 1] * 2)
    return lambda k: filtered(k - kernel, normal, grid)[..., :size, :size] - pull


def most_probable(
    kernel: Tensor, gradient: Callable[[Tensor], Tensor], settings: Settings
) -> Tensor:
    """Adam on the misfit plus L1, over kernels that are not negative; then a unit sum."""
    kernel = kernel.clone()
    optimiser = torch.optim.Adam([kernel], settings.step_size, fused=True)
    for _ in range(settings.iterations):
        kernel.grad = gradient(kernel) + settings.l1
        optimiser.step()
        kernel.clamp_(min=0)
    return unit_sum(kernel.detach() + 1e-12)


def langevin(
    kernel: Tensor,
    gradient: Callable[[Tensor], Tensor],
    settings: Settings,
    rng: np.random.Generator,
) -> Tensor:
    step, shape = settings.langevin_step, (settings.langevin_iterations, *kernel.shape)
    for kick in torch.from_numpy(rng.standard_normal(shape, np.float32)).to(kernel):
        slope = gradient(kernel) + settings.langevin_l1 * kernel.sign()
        kernel = kernel - step / 2 * slope + sqrt(step) * kick
    return unit_sum(kernel)
