"""Bayesian inverse problems: state a prior and a noise model, and get the posterior."""

from unmar.bayes.distributions import (
    GMRF,
    LMRF,
    Gaussian,
    GaussianNoise,
    Laplace,
    MultivariateGaussian,
    PoissonNoise,
)
from unmar.bayes.factors import Gamma
from unmar.bayes.implicit import Denoiser, LogDensity, Proximal
from unmar.bayes.parameters import Uniform
from unmar.bayes.posterior import ConvergenceWarning, Posterior
from unmar.bayes.problem import Problem

__all__ = [
    "GMRF",
    "LMRF",
    "ConvergenceWarning",
    "Denoiser",
    "Gamma",
    "Gaussian",
    "GaussianNoise",
    "Laplace",
    "LogDensity",
    "MultivariateGaussian",
    "PoissonNoise",
    "Posterior",
    "Problem",
    "Proximal",
    "Uniform",
]
