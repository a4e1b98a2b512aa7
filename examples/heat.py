"""The heat equation backwards: the first temperature of a rod, from a later, noisy one.

The ends are held at zero. The forward model is a matrix, and the posterior is Gaussian.
"""

import numpy as np
from scipy.linalg import expm

from unmar.bayes import GMRF, Gamma, GaussianNoise, Problem

size, duration, noise = 100, 0.002, 0.01
position = np.arange(1, size + 1) / (size + 1)
laplacian = (np.eye(size, k=1) - 2 * np.eye(size) + np.eye(size, k=-1)) * (size + 1) ** 2
diffusion = expm(duration * laplacian)

truth = np.exp(-(((position - 0.3) / 0.06) ** 2)) + 0.6 * np.exp(-(((position - 0.65) / 0.1) ** 2))
data = diffusion @ truth + noise * np.random.default_rng(0).standard_normal(size)

prior = GMRF(precision=Gamma(1, 1e-4), boundary="zero")
posterior = Problem(diffusion, data, prior, GaussianNoise(noise**-2)).sample()

print(posterior)
posterior.plot(data, truth).savefig("heat.png")
