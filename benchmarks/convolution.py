"""Convolution against the improved code of the thesis: python benchmarks/convolution.py"""

import timeit
from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np
import torch
from scipy import fft, signal

from unmar.operators import Convolution


def thesis(image: np.ndarray, psf: np.ndarray, boundary: str) -> np.ndarray:
    """Section 4.2: no padding for a zero boundary, and complex FFTs for a periodic one."""
    if boundary == "periodic":
        return fft.ifft2(fft.fft2(image) * fft.fft2(psf, image.shape)).real
    if boundary == "zero":
        return signal.convolve(image, psf, "same")
    return signal.convolve(np.pad(image, len(psf) // 2, "symmetric"), psf, "valid")


def milliseconds(work: Callable[[], object]) -> float:
    return 100 * min(timeit.repeat(work, number=10, repeat=7))


def main() -> None:
    rng, boundaries = np.random.default_rng(0), ("periodic", "zero", "reflexive")
    print("| Image | PSF | " + " | ".join(boundaries) + " |\n" + "|---" * 5 + "|")
    for side, width in product((128, 256, 1000), (3, 20, 50)):
        image, psf, cells = rng.random((side, side)), rng.random((width, width)), []
        for boundary in boundaries:
            blur = Convolution(psf, image.shape, boundary)
            ours = milliseconds(partial(blur, torch.tensor(image, dtype=torch.float32)))
            cells.append(
                f"{ours:.2f} ms, {milliseconds(partial(thesis, image, psf, boundary)) / ours:.1f}x"
            )
        print(f"| {side} | {width} | " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
