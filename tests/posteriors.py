"""A small linear model, quadrature, and a check of draws against true moments."""

import numpy as np
from arviz_stats.base import array_stats

A = np.array([[1.0, 0.6], [0.3, -0.8], [0.5, 0.5]])
Y = np.array([1.0, -0.4, 0.9])


def assert_moments(draws, mean, variance, errors=4.5):
    """The mean, and the mean square about the true mean, are within so many standard errors."""
    for values, expected in (draws, mean), ((draws - mean) ** 2, variance):
        ess = array_stats.ess(values, chain_axis=0, draw_axis=1, method="mean")
        assert np.min(ess) > 100
        scores = (values.mean((0, 1)) - expected) / values.std((0, 1)) * np.sqrt(ess)
        assert np.abs(scores).max() < errors


def quadrature(log_density, *ranges, points=301):
    grid = np.stack(np.meshgrid(*(np.linspace(*r, points) for r in ranges), indexing="ij"), -1)
    grid = grid.reshape(-1, len(ranges))
    logs = log_density(grid)
    weights = np.exp(logs - logs.max()) / np.exp(logs - logs.max()).sum()
    return weights @ grid, weights @ (grid - weights @ grid) ** 2


def misfit(x):
    return ((x @ A.T - Y) ** 2).sum(-1) / 2
