"""Deconvolving a volume, against scikit-image: python benchmarks/volumes.py [DEPTH HEIGHT WIDTH]"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import numpy as np
import tifffile
import torch
from scipy import ndimage
from skimage.restoration import richardson_lucy

from unmar.methods.counts.estimators import Counts, Settings, sources

STDS, FEW, MANY = (3, 1.4, 1.4), 1, 5
# Run from a small go-between, as a direct child would start with this process's peak memory.
MEASURE = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
    "used = resource.getrusage(resource.RUSAGE_CHILDREN);"
    "print(used.ru_maxrss / 2 ** (30 if sys.platform == 'darwin' else 20), sum(used[:2]))"
)


def specimen(shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Beads under a widefield PSF of 25 x 13 x 13, in photons, and that PSF."""
    rng = np.random.default_rng(0)
    light = ndimage.gaussian_filter(5 + 8000 * (rng.random(shape, "f4") < 3e-4).astype("f4"), 1)
    psf = ndimage.gaussian_filter(np.pad([[[1.0]]], [(12,), (6,), (6,)]), STDS, mode="constant")
    return rng.poisson(ndimage.gaussian_filter(light, STDS)).astype("u2"), psf / psf.sum()


def each_iteration(run: Callable[[int], object]) -> np.ndarray:
    """Seconds on the clock and on the processors, without the setting up."""

    def timed(iterations: int) -> np.ndarray:
        began = time.perf_counter(), time.process_time()
        run(iterations)
        return np.subtract((time.perf_counter(), time.process_time()), began)

    few = np.minimum(timed(FEW), timed(FEW))
    return (timed(MANY) - few) / (MANY - FEW)


def main() -> None:
    volume, psf = specimen(tuple(map(int, sys.argv[1:])) or (64, 512, 512))
    values = volume.astype("f4")
    counts = Counts(torch.from_numpy(values), psf)
    peer = each_iteration(lambda n: richardson_lucy(values, psf.astype("f4"), n, clip=False))
    print(f"{volume.shape}, {torch.get_num_threads()} threads")
    print("| One iteration | Seconds | CPU seconds | Share of scikit-image's | Share of its CPU |")
    print("|---" * 5 + f"|\n| scikit-image | {peer[0]:.2f} | {peer[1]:.2f} | 1 | 1 |")
    methods = {"richardson-lucy": Settings(plain=True), "fast": Settings(sieve=1, on_sky=True)}
    for name, settings in methods.items():
        ours = each_iteration(lambda n, s=settings: next(islice(sources(counts, s)[1], n, None)))
        print(f"| {name} | " + " | ".join(f"{x:.2f}" for x in (*ours, *ours / peer)) + " |")
    with tempfile.TemporaryDirectory() as folder:
        tifffile.imwrite(Path(folder) / "a.ome.tif", volume, metadata={"axes": "ZYX"})
        np.save(Path(folder) / "psf.npy", psf)
        command = [sys.executable, "-m", "unmar", "restore", "a.ome.tif", "--psf", "psf.npy"]
        began = time.perf_counter()
        said = subprocess.check_output([sys.executable, "-c", MEASURE, *command], cwd=folder)
    peak, used = map(float, said.split()[-2:])
    seconds = time.perf_counter() - began
    print(f"The whole command: {seconds:.0f} s, {used:.0f} CPU s, {peak:.2f} GiB at most")


if __name__ == "__main__":
    main()
