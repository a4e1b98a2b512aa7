"""Test images and damage made with SciPy and Pillow alone."""

import io
import json
import shlex

import numpy as np
import torch
from PIL import Image
from scipy import signal
from skimage import data
from typer.testing import CliRunner

from unmar.app.cli import app

PAD_MODES = {
    "zero": "constant",
    "periodic": "wrap",
    "reflexive": "symmetric",
    "mirror": "reflect",
    "nearest": "edge",
}


def photo(name="astronaut", side=192):
    """A square uint8 photograph that no network here was trained on."""
    pixels = getattr(data, name)()
    square = pixels[: min(pixels.shape[:2]), : min(pixels.shape[:2])]
    return np.asarray(Image.fromarray(square).resize((side, side), Image.Resampling.LANCZOS))


def convolve(x, psf, boundary="reflexive"):
    if boundary != "unknown":
        x = np.pad(x, [(n - 1 - n // 2, n // 2) for n in psf.shape], PAD_MODES[boundary])
    return signal.convolve(x, psf, "valid")


def blurred(pixels, psf):
    return convolve(pixels.astype(float), psf if pixels.ndim == 2 else psf[..., None])


def recorded(values, std=0.0, seed=0):
    noise = 255 * std * np.random.default_rng(seed).standard_normal(values.shape)
    return (values + noise).round().clip(0, 255).astype(np.uint8)


def compressed(pixels, **options):
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "JPEG", **options)
    return np.asarray(Image.open(stream))


def resized(pixels, side, resample=Image.Resampling.BICUBIC):
    return np.asarray(Image.fromarray(pixels).resize((side, side), resample))


def hook():
    """An asymmetric shake kernel, 17 px wide, whose centroid is within 0.1 px of its centre."""
    kernel = np.zeros((21, 21))
    kernel[8, 1:16] = 1
    kernel[9:16, 15] = 1
    kernel = np.roll(kernel, (1, 0), (0, 1))
    kernel = signal.convolve(kernel, np.outer([0.27, 0.73, 0], [0, 0.77, 0.23]), "same")
    return kernel / kernel.sum()


def tensor(pixels):
    return torch.tensor(np.atleast_3d(pixels) / 255).float().permute(2, 0, 1)[None].contiguous()


def psnr(a, b, peak=255):
    error = np.mean((np.asarray(a, float) - np.asarray(b, float)) ** 2)
    return 10 * np.log10(peak**2 / max(error, 1e-12))


def matrix(function, shape):
    """The dense matrix of a linear function of arrays of that shape."""
    units = np.eye(np.prod(shape)).reshape(-1, *shape)
    return np.stack([np.ravel(function(unit)) for unit in units], axis=1)


def difference_matrix(shape, boundary):
    """Every first difference once, from numpy.diff."""
    ends = {"zero": ((1, 1), "constant"), "periodic": ((0, 1), "wrap")}
    margins, mode = ends.get(boundary, ((0, 0), "edge"))

    def along(x, axis):
        return np.diff(
            np.pad(np.moveaxis(x, axis, 0), [margins] + [(0, 0)] * (x.ndim - 1), mode), axis=0
        )

    return matrix(lambda x: np.concatenate([along(x, a).ravel() for a in range(x.ndim)]), shape)


def run(line):
    return CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)


def records(line):
    return [json.loads(text) for text in run(f"{line} --json").stdout.splitlines()]


def read(path):
    return np.asarray(Image.open(path))


class Squared(torch.nn.Module):
    """In place of LPIPS, whose weights would have to be downloaded."""

    def forward(self, first, second, normalize):
        return (first - second).square()
