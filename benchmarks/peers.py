"""Deblurring with a known kernel, beside scikit-image and DeepInverse.

    pip install deepinv && python benchmarks/peers.py FOLDER

Blur is circular, which every method is told. Each peer gets the best of several settings, chosen
on the scored images themselves, and only that setting is timed. DeepInverse's methods get unmar's
denoiser, so that nothing is downloaded and the comparison is of the methods.
"""

import argparse
import time
from pathlib import Path

import deepinv
import numpy as np
import torch
from PIL import Image, ImageOps
from skimage import restoration

import unmar
from unmar.operators import Convolution, noise, psf
from unmar.priors import load_prior

NOISE = 0.01


class Denoiser(torch.nn.Module):
    def forward(self, x, sigma):
        return load_prior().denoise(x, float(torch.as_tensor(sigma).mean()))


def ours(y, kernel, _):
    told = {"damage": "blur", "psf": kernel, "noise": NOISE, "boundary": "periodic"}
    return unmar.restore(y, device="cpu", **told).image


def wiener(y, kernel, balance):
    return torch.tensor(np.stack([restoration.wiener(c, kernel, balance) for c in y[0].numpy()]))


def richardson_lucy(y, kernel, rounds):
    """It assumes darkness beyond the frame, so it gets a margin of the true, wrapped scene."""
    margin = len(kernel)
    planes = np.pad(y[0].clamp_min(0).numpy(), [(0, 0), (margin,) * 2, (margin,) * 2], "wrap")
    sharp = np.stack([restoration.richardson_lucy(c, kernel.astype("f4"), rounds) for c in planes])
    return torch.tensor(sharp[:, margin:-margin, margin:-margin])


def physics(y, kernel):
    taps = torch.tensor(kernel).float()[None, None]
    return deepinv.physics.BlurFFT(
        y.shape[1:], taps, noise_model=deepinv.physics.GaussianNoise(NOISE)
    )


def dpir(y, kernel, _):
    return deepinv.optim.DPIR(NOISE, Denoiser())(y, physics(y, kernel))


def diffpir(y, kernel, weight):
    method = deepinv.sampling.DiffPIR(Denoiser(), deepinv.optim.L2(), NOISE, lambda_=weight)
    return method(y, physics(y, kernel), seed=0)


METHODS = {
    "unmar": (ours, [None]),
    "scikit-image Wiener": (wiener, [0.001, 0.003, 0.01, 0.03]),
    "scikit-image Richardson-Lucy": (richardson_lucy, [15, 40]),
    "DeepInverse DPIR": (dpir, [None]),
    "DeepInverse DiffPIR": (diffpir, [7.0]),
}


@torch.no_grad()
def score(method, setting, cases):
    method(*cases[0][1:], setting) if method in (ours, dpir) else None
    began, results = time.perf_counter(), [method(y, kernel, setting) for _, y, kernel in cases]
    seconds = (time.perf_counter() - began) / len(cases)
    errors = [
        (x.clamp(0, 1) - case[0]).square().mean() for x, case in zip(results, cases, strict=True)
    ]
    return float(-10 * torch.stack(errors).log10().mean()), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--count", type=int, default=6)
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the methods' names")
    options, rng, cases = parser.parse_args(), np.random.default_rng(0), []
    for path in sorted(options.folder.iterdir())[: options.count]:
        picture = ImageOps.fit(Image.open(path).convert("RGB"), (options.size,) * 2)
        truth, kernel = (
            torch.tensor(np.array(picture)).permute(2, 0, 1)[None] / 255,
            psf.shake(31, 0.5, rng),
        )
        y = noise.gaussian(Convolution(kernel, truth.shape[-2:], "periodic")(truth), NOISE, rng)
        cases.append((truth, y, kernel))
    print("| Method | PSNR | Seconds |\n|---|---|---|")
    for name, (method, settings) in METHODS.items():
        if any(part in name for part in options.only):
            psnr, seconds = max(score(method, setting, cases) for setting in settings)
            print(f"| {name} | {psnr:.2f} | {seconds:.2f} |", flush=True)


if __name__ == "__main__":
    main()
