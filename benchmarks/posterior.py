"""The thesis's Tables 1 to 4, with a reflexive boundary added, beside CUQIpy; the accuracy of
the fast sampler; and the coverage of `--method bayes` when the kernel is estimated.

python -m venv /tmp/cuqipy && /tmp/cuqipy/bin/pip install cuqipy
python benchmarks/posterior.py speed /tmp/cuqipy/bin/python
python benchmarks/posterior.py accuracy
python benchmarks/posterior.py blind
"""

import argparse
import subprocess
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
from skimage import color, data, transform

import unmar
from unmar.bayes import LMRF, GaussianNoise, Problem
from unmar.operators import Convolution, psf
from unmar.operators.extension import PAD_MODES
from unmar.testproblems import Deconvolution, deconvolution_2d

RATE, DRAWS, WARMUP = 10, 1000, 200


def make(side: int, width: int, boundary: str) -> tuple[Deconvolution, Problem]:
    """As in the thesis, the zero boundary gets an object on a black ground."""
    image = "phantom" if boundary == "zero" else "camera"
    case = deconvolution_2d(side, image, psf.gaussian(2.56, width), boundary)
    return case, Problem(
        case.operator, case.data, LMRF(RATE, boundary), GaussianNoise(case.noise**-2)
    )


def speed(python: str, peer_draws: int) -> None:
    command = [python, str(Path(__file__).with_name("cuqipy_peer.py"))]
    pipe, widths = subprocess.PIPE, (20, 30, 40, 50)
    print(
        "| Boundary | Image | " + " | ".join(f"PSF {n}" for n in widths) + " |\n" + "|---" * 6 + "|"
    )
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True
        ) as peer,
    ):
        assert peer.stdin and peer.stdout  # noqa: PT018
        for boundary, side in product(("zero", "periodic", "reflexive"), (128, 256)):
            cells = []
            for width in widths:
                case, problem = make(side, width, boundary)
                path, kernel = Path(folder, "problem.npz"), case.operator.psf.numpy()
                np.savez(
                    path,
                    psf=kernel,
                    data=case.data,
                    noise=case.noise,
                    boundary=boundary,
                    rate=RATE,
                    draws=peer_draws,
                )
                print(path, file=peer.stdin, flush=True)
                answer = peer.stdout.readline()
                if not answer:
                    raise SystemExit(f"{python} could not run CUQIpy")
                theirs, began = (DRAWS + WARMUP) * float(answer), time.perf_counter()
                problem.sample(DRAWS, WARMUP)
                ours = time.perf_counter() - began
                cells.append(f"{ours:.1f} / {theirs:.0f} s, **{theirs / ours:.0f}x**")
            print(f"| {boundary} | {side} | " + " | ".join(cells) + " |", flush=True)


def accuracy(side: int) -> None:
    print(
        "| Boundary | sd, fast / exact | The same at the edge | Mean's error, in sd |\n"
        + "|---" * 4
        + "|"
    )
    for boundary in PAD_MODES:
        problem = make(side, 20, boundary)[1]
        fast, exact = (problem.sample(DRAWS, WARMUP, sampler=name) for name in ("fast", "hmc"))
        ratio, error = (
            fast.std / exact.std,
            np.sqrt(np.mean(((fast.mean - exact.mean) / exact.std) ** 2)),
        )
        edge = np.median([ratio[0], ratio[-1], ratio[:, 0], ratio[:, -1]])
        print(f"| {boundary} | {np.median(ratio):.3f} | {edge:.3f} | {error:.2f} |", flush=True)


def blind(side: int) -> None:
    """Each shaken photograph is restored blind, and again with that kernel given as exact."""
    names = "astronaut", "camera", "chelsea", "coffee", "coins", "rocket"
    print(
        "| Photograph | Input | Kernel taken as exact | Its error allowed for |\n"
        + "|---" * 4
        + "|"
    )
    for seed, name in enumerate(names):
        pixels, blur = (
            getattr(data, name)(),
            Convolution(psf.shake(25, seed=seed), (side, side), "unknown"),
        )
        grey = color.rgb2gray(pixels) if pixels.ndim == 3 else pixels / 255
        scene = transform.resize(grey[:, : len(grey)], blur.input_shape)
        noisy = blur(scene) + np.random.default_rng(seed).normal(0, 0.01, (side, side))
        y, truth = (255 * noisy.clip(0, 1)).round().astype(np.uint8), blur.frame(scene)
        doubted = unmar.restore(y, method="bayes", damage="blur", uncertainty=True)
        trusted = unmar.restore(y, method="bayes", psf=doubted.psf, uncertainty=True)
        first, *others = (
            f"{-10 * np.log10(np.mean((image / 255 - truth) ** 2)):.1f} dB"
            for image in (y, trusted.image, doubted.image)
        )
        cells = [
            f"{psnr}, {np.mean((r.lower <= truth) & (truth <= r.upper)):.0%}"
            for psnr, r in zip(others, (trusted, doubted), strict=True)
        ]
        print(f"| {name} | {first} | " + " | ".join(cells) + " |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    tables = parser.add_subparsers(dest="table", required=True)
    timing = tables.add_parser("speed")
    timing.add_argument("python", help="an interpreter that has cuqipy installed")
    timing.add_argument("--peer-draws", type=int, default=10, help="how many of CUQIpy's to time")
    tables.add_parser("accuracy").add_argument("--side", type=int, default=64)
    tables.add_parser("blind").add_argument("--side", type=int, default=160)
    options = parser.parse_args()
    if options.table == "speed":
        speed(options.python, options.peer_draws)
    else:
        {"accuracy": accuracy, "blind": blind}[options.table](options.side)


if __name__ == "__main__":
    main()
