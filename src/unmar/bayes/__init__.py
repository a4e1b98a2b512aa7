"""Bayesian inverse problems: state a prior and a noise model, and get the posterior."""

from unmar.bayes.distributions import GMRF, LMRF, Gaussian, GaussianNoise, Laplace, PoissonNoise
from unmar.bayes.factors import Gamma
from unmar.bayes.posterior import ConvergenceWarning, Posterior
from unmar.bayes.problem import Problem

__all__ = [
    "GMRF",
    "LMRF",
    "ConvergenceWarning",
    "Gamma",
    "Gaussian",
    "GaussianNoise",
    "Laplace",
    "PoissonNoise",
    "Posterior",
    "Problem",
]
