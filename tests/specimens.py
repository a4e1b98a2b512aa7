"""Skies and specimens in photons, made with SciPy alone."""

import numpy as np
from helpers import convolve
from scipy import ndimage
from skimage import data


def gaussian(*stds):
    point = np.pad(np.ones([1] * len(stds)), [(int(3.5 * std),) for std in stds])
    psf = ndimage.gaussian_filter(point, stds, mode="constant")
    return psf / psf.sum()


def counted(light, psf=None, seed=0, read_noise=0):
    rng = np.random.default_rng(seed)
    counts = rng.poisson((light if psf is None else convolve(light, psf)).clip(0))
    return counts + rng.normal(0, read_noise, light.shape)


def sky(level=150.0, brightest=4e5):
    """Nine stars on 108 x 108 px, from faint to bright, and their places."""
    light, places = np.full((108, 108), level), np.mgrid[18:108:36, 18:108:36].reshape(2, -1)
    light[tuple(places)] += np.geomspace(4e3, brightest, 9)
    return light, places.T


def galaxy(side=96):
    rows, columns = np.indices((side, side)) - side / 2
    radius, angle = np.hypot(rows, columns), np.arctan2(rows, columns)
    arms = 1 + 0.6 * np.cos(2 * angle - 6 * np.log1p(radius / 6))
    return 60 + 9000 * np.exp(-radius / 2) + 400 * arms * np.exp(-radius / 18)


def cell(peak=150, side=96):
    shape = ndimage.gaussian_filter(data.cell()[320:, 370:][:side, :side] - 60.0, 1).clip(0)
    return peak * (shape / shape.max() + 0.03)


def beads(shape, peak, count=12, seed=0):
    points = np.zeros(shape)
    points[tuple(np.random.default_rng(seed).integers(shape, size=(count, len(shape))).T)] = 1
    spots = ndimage.gaussian_filter(points, 1.2)
    return peak * (spots / spots.max() + 0.03)


def apertures(image, places, radius=9):
    rows, columns = np.indices(image.shape)
    distances = [np.hypot(rows - row, columns - column) for row, column in places]
    return np.array(
        [np.sum(image[d <= radius] - image[(d > 12) & (d < 17)].mean()) for d in distances]
    )


def rms(error):
    return float(np.sqrt(np.mean(np.square(error, dtype=float))))


def richardson_lucy(counts, psf, rounds):
    """Each of the textbook's estimates, for a symmetric PSF of odd sides."""
    estimate = np.full(counts.shape, counts.mean())
    for _ in range(rounds):
        estimate = estimate * convolve(counts / convolve(estimate, psf).clip(1e-9), psf)
        yield estimate
