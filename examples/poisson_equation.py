"""Poisson's equation -(exp(x) u')' = 1: a rod's log conductivity x, from its temperature u.

The forward model is a non-linear PyTorch function; its gradient comes from autograd.
"""

import torch

from unmar.bayes import GMRF, GaussianNoise, Problem

cells, noise = 32, 0.001
middles = (torch.arange(cells, dtype=torch.float64) + 0.5) / cells


def temperature(log_conductivity: torch.Tensor) -> torch.Tensor:
    """u between the cells. The flux is c - position, with c such that both ends are at zero."""
    resistance = torch.exp(-log_conductivity) / cells
    flux = (resistance * middles).sum() / resistance.sum() - middles
    return (flux * resistance).cumsum(0)[:-1]


truth = 0.8 * torch.sin(2 * torch.pi * middles)
errors = torch.randn(cells - 1, generator=torch.Generator().manual_seed(0))
data = temperature(truth) + noise * errors

prior = GMRF(precision=40, boundary="zero")
problem = Problem(temperature, data, prior, GaussianNoise(noise**-2), shape=(cells,))
posterior = problem.sample(draws=800, warmup=300)

print(posterior)
posterior.plot(data, truth).savefig("poisson_equation.png")
