"""Deconvolution problems with a known answer. The defaults are those of CUQIpy's."""

from dataclasses import dataclass

import numpy as np
from skimage import data as photographs

from unmar.errors import InputError
from unmar.operators import Convolution, Resize
from unmar.operators import noise as noises
from unmar.operators import psf as psfs


@dataclass(frozen=True)
class Deconvolution:
    """data = operator(truth) + white noise of standard deviation `noise`."""

    operator: Convolution
    data: np.ndarray
    truth: np.ndarray
    noise: float


def deconvolution_1d(
    size: int = 128,
    signal: str = "steps",
    psf: np.ndarray | None = None,
    boundary: str = "periodic",
    noise: float = 0.01,
    seed: int = 0,
) -> Deconvolution:
    """A signal of "steps", a "sinc" or a "hat", blurred by a Gaussian of sd size / 40."""
    psf = psfs.gaussian(size / 40).sum(0) if psf is None else psf
    operator = Convolution(psf, (size,), boundary)
    t = np.linspace(-1, 1, operator.input_shape[0])
    signals = {
        "steps": 1.0 * (np.abs(t + 0.35) < 0.25) + 0.5 * (np.abs(t - 0.4) < 0.15),
        "sinc": np.sinc(5 * t),
        "hat": np.maximum(1 - 3 * np.abs(t), 0),
    }
    if signal not in signals:
        raise InputError(f"unknown signal {signal!r}; choose from {', '.join(signals)}")
    return _observed(operator, signals[signal], noise, seed)


def deconvolution_2d(
    size: int = 128,
    image: str = "camera",
    psf: np.ndarray | None = None,
    boundary: str = "periodic",
    noise: float = 0.0036,
    seed: int = 0,
) -> Deconvolution:
    """scikit-image's "camera" or Shepp-Logan "phantom", blurred by a Gaussian of sd 2.56."""
    if image not in ("camera", "phantom"):
        raise InputError(f"unknown image {image!r}; choose from camera, phantom")
    full = photographs.camera() / 255 if image == "camera" else photographs.shepp_logan_phantom()
    operator = Convolution(psfs.gaussian(2.56, 21) if psf is None else psf, (size, size), boundary)
    return _observed(
        operator, Resize(full.shape, operator.input_shape, "bilinear")(full), noise, seed
    )


def _observed(operator: Convolution, truth: np.ndarray, noise: float, seed: int) -> Deconvolution:
    return Deconvolution(operator, noises.gaussian(operator(truth), noise, seed), truth, noise)
