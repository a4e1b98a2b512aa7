"""Random blur kernels."""

import numpy as np
from scipy import ndimage

from unmar.operators import psf


def kernel(rng: np.random.Generator, size: int, stretched: bool = False) -> np.ndarray:
    """Shake, steady motion or defocus that fits in `size` px, in an odd array.

    `stretched` favours long shake, which is the hardest to estimate.
    """
    kind = rng.random()
    if kind < 0.34:
        blur = _tremor(rng, size)
    elif kind < 0.66:
        tries = [psf.shake(size, rng.uniform(0.05, 1), rng) for _ in range(1 + stretched)]
        blur = min(tries, key=np.max)
    elif kind < 0.75:
        blur = psf.line(rng.uniform(0.3, 1) * (size - 2), rng.uniform(0, 180), size)
    elif kind < 0.96 or size < 19:
        blur = _defocus(rng, size)
    else:
        blur = psf.gaussian(rng.uniform(2.4, 0.9 + size / 10), size)
    return _through_lens(rng, blur)


def sweep(rng: np.random.Generator, size: int) -> np.ndarray:
    """A gentle arc, which is what most hands draw in a short exposure."""
    time = np.linspace(-1, 1, 8 * size)
    bend, swerve = rng.normal(0, [[0.3], [0.1]], (2, 2)) @ [1, 1j]
    path = (time + bend * time**2 + swerve * time**3) * np.exp(2j * np.pi * rng.random())
    path -= path.mean()
    reach = rng.uniform(0.6, 1) * (size // 2 - 1)
    return _through_lens(rng, psf.exposed(path * reach / np.abs(path).max(), size))


def _defocus(rng: np.random.Generator, size: int) -> np.ndarray:
    """A disc. Spherical aberration brightens its rim or its middle, and softens its edge."""
    radius = rng.uniform(min(1.8, size / 3), 1.9 + size / 4)
    disc = psf.disc(radius, size)
    if rng.random() < 0.65:
        return disc
    distance = np.hypot(*(np.indices(disc.shape) - size // 2)) / radius
    disc = disc * np.exp(rng.uniform(-1.2, 0.8) * distance**2)
    return ndimage.gaussian_filter(disc, rng.uniform(0, 0.18) * radius, mode="constant")


def _through_lens(rng: np.random.Generator, blur: np.ndarray) -> np.ndarray:
    blur = ndimage.gaussian_filter(blur, rng.uniform(0.1, 0.75), mode="constant")
    return psf.normalised(psf.trimmed(blur * (blur > 1e-3 * blur.max())))


def _tremor(rng: np.random.Generator, size: int) -> np.ndarray:
    """A hand that loops, lingers and darts: bright knots that are joined by faint trails."""
    smoothness, moments = rng.uniform(4, 18), 100
    steps = ndimage.gaussian_filter1d(
        rng.standard_normal((2, 2 * moments)), smoothness, mode="wrap"
    )
    velocity = (steps[0] + 1j * steps[1])[:moments]
    pace = ndimage.gaussian_filter1d(rng.standard_normal(moments), 8)
    drift = rng.uniform(0, 1) * velocity.std() * np.exp(2j * np.pi * rng.random())
    speed = np.exp(rng.uniform(0, 1) * pace / pace.std())
    if rng.random() < 0.3:
        # A hand that rests leaves a sharp ghost in the blur.
        first = rng.choice([0, int(rng.integers(moments // 2))])
        speed[first : first + rng.integers(15, 55)] *= 0.04
    corners = np.cumsum((velocity + drift) * speed)
    path = np.interp(np.linspace(0, moments - 1, 6 * moments), np.arange(moments), corners)
    path -= path.mean()
    reach = rng.uniform(0.45, 1) * max(size // 2 - 0.01, 0)
    return psf.exposed(path * reach / np.abs([path.real, path.imag]).max(), size)


def misjudged(rng: np.random.Generator, kernel: np.ndarray) -> np.ndarray:
    """The kernel with the faults of an estimate: uneven, too soft, without its faint parts, and
    sometimes of the wrong size."""
    error, middle = rng.random(), np.array(kernel.shape) // 2
    if rng.random() < 0.25:
        zoom = rng.lognormal(0, 0.06, 2)
        kernel = ndimage.affine_transform(kernel, np.diag(zoom), middle * (1 - zoom), order=1)
    ripple = ndimage.gaussian_filter(rng.standard_normal(kernel.shape), 1.0)
    kernel = ndimage.gaussian_filter(kernel, 0.7 * rng.random()) * np.exp(error * ripple)
    return psf.normalised(np.maximum(kernel - 0.12 * error * rng.random() * kernel.max(), 0))
