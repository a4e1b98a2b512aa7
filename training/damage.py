"""Random damage of the kinds that the networks must learn about."""

import numpy as np
import torch
from PIL import Image, ImageDraw
from scipy import ndimage
from torch import Tensor

from unmar.operators import Jpeg, Operator, noise, psf
from unmar.operators.gamma import GAMMA


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def kernel(rng: np.random.Generator, size: int, stretched: bool = False) -> np.ndarray:
    """Shake, steady motion, defocus or softness that fits in `size` px, in an odd array.

    `stretched` favours long shake, which is the hardest to estimate.
    """
    kind = rng.random()
    if kind < 0.32:
        blur = tremor(rng, size)
    elif kind < 0.74:
        tries = [psf.shake(size, rng.uniform(0.05, 1), rng) for _ in range(1 + stretched)]
        blur = min(tries, key=np.max)
    elif kind < 0.8:
        blur = psf.line(rng.uniform(0.3, 1) * (size - 2), rng.uniform(0, 180), size)
    elif kind < 0.93:
        blur = psf.disc(rng.uniform(1.1, 1.2 + size / 4), size)
    else:
        blur = psf.gaussian(rng.uniform(0.8, 0.9 + size / 10), size)
    blur = ndimage.gaussian_filter(blur, rng.uniform(0.1, 0.75), mode="constant")
    return psf.normalised(psf.trimmed(blur * (blur > 1e-3 * blur.max())))


def tremor(rng: np.random.Generator, size: int) -> np.ndarray:
    """A hand that loops, lingers and darts: bright knots that are joined by faint trails."""
    smoothness, moments = rng.uniform(25, 110), 600
    steps = rng.standard_normal(2 * moments) + 1j * rng.standard_normal(2 * moments)
    velocity = ndimage.gaussian_filter1d(steps, smoothness, mode="wrap")[:moments]
    pace = ndimage.gaussian_filter1d(rng.standard_normal(moments), 50)
    drift = rng.uniform(0, 1) * velocity.std() * np.exp(2j * np.pi * rng.random())
    path = np.cumsum((velocity + drift) * np.exp(rng.uniform(0, 1) * pace / pace.std()))
    path -= path.mean()
    reach = rng.uniform(0.45, 1) * max(size // 2 - 0.01, 0)
    return psf.exposed(path * reach / np.abs([path.real, path.imag]).max(), size)


def in_linear_light(rng: np.random.Generator, scene: Tensor, blur: Operator) -> Tensor:
    """Blur as a camera sees it: before gamma encoding, with highlights brighter than white."""
    light = scene.clamp_min(0) ** GAMMA
    light = light + rng.uniform(0, 12) * (light - 0.85).relu()
    return _encoded(blur(light))


def at_night(rng: np.random.Generator, scene: Tensor, blur: Operator) -> tuple[Tensor, Tensor]:
    """A dimmed scene with small lamps and glints, and its blur, in which they draw the kernel."""
    lamps = np.zeros(scene.shape[1:], np.float32)
    for _ in range(1 + int(lamps[0].size * log_uniform(rng, 2e-5, 4e-4))):
        row, column = rng.integers(lamps.shape[1:])
        lamps[:, row, column] = log_uniform(rng, 1, 150) * rng.uniform(0.3, 1, len(lamps))
    width = rng.uniform(0.4, 1.3)
    light = rng.uniform(0.08, 0.7) * scene ** rng.uniform(2.2, 4)
    light = light + rng.uniform(0, 15) * (scene - rng.uniform(0.8, 1)).relu()
    light = light + torch.from_numpy(ndimage.gaussian_filter(lamps, (0, width, width)))
    return _encoded(light), _encoded(blur(light))


def _encoded(light: Tensor) -> Tensor:
    return light.clamp(0, 1) ** (1 / GAMMA)


def known_pixels(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """False where pixels were dropped, scratched out or cut out."""
    if rng.random() < 0.55:
        return rng.random(shape) > rng.uniform(0.1, 0.8)
    canvas = Image.new("1", (shape[1], shape[0]), 1)
    draw = ImageDraw.Draw(canvas)
    for _ in range(rng.integers(2, 6)):
        points = rng.uniform(0, shape[::-1], (3, 2))
        if rng.random() < 0.8:
            draw.line(points.ravel().tolist(), fill=0, width=int(rng.integers(1, 8)))
        else:
            draw.ellipse([*points[0], *(points[0] + rng.uniform(2, min(shape) / 3, 2))], fill=0)
    return np.asarray(canvas)


def recorded(
    rng: np.random.Generator, image: Tensor, std: float, jpeg_share: float = 0
) -> tuple[Tensor, float]:
    """The image with noise, in 8 bits and sometimes as a fair JPEG, and the size of its error."""
    result = noise.quantised(noise.gaussian(image, std, rng), 8)
    if rng.random() < jpeg_share:
        offset = int(rng.integers(16)), int(rng.integers(16))
        result = Jpeg(int(rng.integers(65, 98)), image.shape[-2:], offset=offset)(result)
        std = float(torch.std(result - image))
    return result, max(std, 0.002)


def grainy(rng: np.random.Generator, shape: tuple[int, ...], grain: float) -> Tensor:
    """Noise of unit variance as demosaicing leaves it: smooth, and alike in the channels."""

    def field(channels: int, width: float) -> np.ndarray:
        white = rng.standard_normal((1, channels, *shape[-2:]))
        smooth = ndimage.gaussian_filter(white, (0, 0, width, width), mode="wrap")
        return smooth / smooth.std()

    shared = rng.uniform(0, 0.9)
    colour = field(shape[1], grain * rng.uniform(1, 1.6))
    return torch.from_numpy(shared**0.5 * field(1, grain) + (1 - shared) ** 0.5 * colour).float()


def misjudged(rng: np.random.Generator, kernel: np.ndarray) -> np.ndarray:
    """The kernel with the faults of an estimate: uneven, too soft, and without its faint parts."""
    doubt = rng.random()
    ripple = ndimage.gaussian_filter(rng.standard_normal(kernel.shape), 1.0)
    kernel = ndimage.gaussian_filter(kernel, 0.7 * rng.random()) * np.exp(doubt * ripple)
    return psf.normalised(np.maximum(kernel - 0.12 * doubt * rng.random() * kernel.max(), 0))
