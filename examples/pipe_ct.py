"""X-ray tomography of a pipe, as two unknowns: its structure, and a few small defects.

The structure has a Gaussian prior around the pipe's drawing. The defects have a Laplace prior,
which keeps most of them near zero. The forward model is a sparse matrix.
"""

import numpy as np
from scipy import sparse

from unmar.bayes import Gamma, Gaussian, GaussianNoise, Laplace, Problem

side, angles, noise = 24, 30, 0.03
rows, columns = np.mgrid[:side, :side] - (side - 1) / 2
radius = np.hypot(rows, columns) / side
drawing = 1.0 * ((radius > 0.2) & (radius < 0.3)) + 0.5 * ((radius >= 0.3) & (radius < 0.45))


def projection(angle: float) -> sparse.csr_array:
    """Parallel rays. Each pixel is shared between the two nearest detectors."""
    place = (rows * np.sin(angle) + columns * np.cos(angle)).ravel()
    detectors = np.arange(side) - (side - 1) / 2
    return sparse.csr_array(np.maximum(1 - np.abs(detectors[:, None] - place), 0))


scanner = sparse.vstack([projection(a) for a in np.linspace(0, np.pi, angles, endpoint=False)])

rng = np.random.default_rng(0)
structure = drawing + 0.01 * rng.standard_normal(drawing.shape)
defects = np.zeros_like(drawing)
defects[5, 11], defects[12, 20], defects[18, 6] = -0.7, -0.4, 0.5
truth = np.stack([structure, defects])
data = scanner @ (structure + defects).ravel() + noise * rng.standard_normal(scanner.shape[0])

priors = {"structure": Gaussian(0.01**-2, mean=drawing), "defects": Laplace(Gamma(1, 1e-4))}
problem = Problem(scanner, data, priors, GaussianNoise(noise**-2), shape=(side, side))
posterior = problem.sample(draws=1000, sampler="fast")

print(posterior)
found = posterior.part("defects")
for row, column in np.argwhere(np.abs(found.mean) > 5 * found.std):
    size, doubt = found.mean[row, column], found.std[row, column]
    print(f"Defect at row {row}, column {column}: {size:.2f} +- {doubt:.2f}")
found.plot(data.reshape(angles, side), defects).savefig("pipe_ct.png")
