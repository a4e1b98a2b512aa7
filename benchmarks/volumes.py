"""Deconvolving a volume, against scikit-image: python benchmarks/volumes.py [--command]

Both sides get the same float32 counts and the same PSF, and one thread, which is all that
scikit-image uses. They take turns, and the median turn is reported.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import tifffile
import torch
from scipy import ndimage, signal
from skimage.restoration import richardson_lucy

from unmar.methods.counts.estimators import Counts, Settings, sources
from unmar.methods.counts.restoration import tiles_for

SHAPE, TURNS, ITERATIONS_A_TURN = (64, 512, 512), 5, 3
METHODS = {"richardson-lucy": Settings(plain=True), "fast": Settings(sieve=1, on_sky=True)}
# Run from a small go-between, as a direct child would start with this process's peak memory.
MEASURE = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
    "used = resource.getrusage(resource.RUSAGE_CHILDREN);"
    "print(used.ru_maxrss / 2 ** (30 if sys.platform == 'darwin' else 20), sum(used[:2]))"
)


def specimen() -> tuple[np.ndarray, np.ndarray]:
    """Beads, in photons, and their PSF of 25 x 13 x 13.

    The PSF is a tilted double cone. Like a measured one, it is neither separable nor symmetric.
    """
    rng, (z, y, x) = np.random.default_rng(0), np.ogrid[-12:13, -6:7, -6:7]
    variance = 1.5 + (z / 4) ** 2
    psf = np.exp(-((y - z / 12) ** 2 + x**2) / (2 * variance) - (z / 7) ** 2) / variance
    psf = (psf / psf.sum()).astype("f4")
    beads = ndimage.gaussian_filter(8000 * (rng.random(SHAPE, "f4") < 3e-4).astype("f4"), 1)
    return rng.poisson(5 + signal.fftconvolve(beads, psf, "same")).astype("u2"), psf


def timed(work: Callable[[], object]) -> np.ndarray:
    """Seconds on the clock and on the processor."""
    began = time.perf_counter(), time.process_time()
    work()
    return np.subtract((time.perf_counter(), time.process_time()), began)


def compare(values: np.ndarray, psf: np.ndarray) -> None:
    """unmar's setting up is timed apart. scikit-image's is one array, and is left in."""
    windows = tiles_for(SHAPE, psf, "reflexive").windows(SHAPE[1:])
    assert len(windows) == 1, "unmar would restore this volume in tiles, which overlap"
    torch.set_num_threads(1)
    turns: dict[str, Callable[[], object]] = {
        "scikit-image": partial(richardson_lucy, values, psf, ITERATIONS_A_TURN, clip=False)
    }
    starts = {"scikit-image": ""}
    for name, settings in METHODS.items():
        began = time.process_time()
        estimates = islice(sources(Counts(torch.from_numpy(values), psf), settings)[1], 1, None)
        next(estimates)
        starts[name] = f"{time.process_time() - began:.2f}"
        turns[name] = partial(
            next, islice(estimates, ITERATIONS_A_TURN - 1, None, ITERATIONS_A_TURN)
        )
    times = np.median([[timed(turn) for turn in turns.values()] for _ in range(TURNS)], 0)
    print(
        "| One iteration | Seconds | CPU seconds | Share of scikit-image's | Share of its CPU ",
        end="",
    )
    print("| The first, with setting up, CPU seconds |\n" + "|---" * 6 + "|")
    for name, each in zip(turns, times, strict=True):
        figures = (f"{x:.3f}" for x in (*each / ITERATIONS_A_TURN, *each / times[0]))
        print("|", " | ".join([name, *figures, starts[name]]), "|")


def whole_command(volume: np.ndarray, psf: np.ndarray) -> None:
    with tempfile.TemporaryDirectory() as folder:
        tifffile.imwrite(Path(folder) / "a.ome.tif", volume, metadata={"axes": "ZYX"})
        np.save(Path(folder) / "psf.npy", psf)
        command = [sys.executable, "-m", "unmar", "restore", "a.ome.tif", "--psf", "psf.npy"]
        began = time.perf_counter()
        said = subprocess.check_output([sys.executable, "-c", MEASURE, *command], cwd=folder)
    peak, used = map(float, said.split()[-2:])
    seconds = time.perf_counter() - began
    print(f"The whole command: {seconds:.0f} s, {used:.0f} CPU s, {peak:.2f} GiB at most")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--command", action="store_true", help="instead, measure `unmar restore` and its memory"
    )
    wants_command, (volume, psf) = parser.parse_args().command, specimen()
    print(f"{volume.shape}, with a PSF of {psf.shape}")
    if wants_command:
        whole_command(volume, psf)
    else:
        compare(volume.astype("f4"), psf)


if __name__ == "__main__":
    main()
