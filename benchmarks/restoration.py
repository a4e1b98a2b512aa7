"""Blind restoration of simulated damage: python benchmarks/restoration.py FOLDER"""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

import unmar
from unmar.operators import Convolution, Downsample, Jpeg, Mask, Resize, noise, psf

Rng = np.random.Generator


def blur(x: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    return Convolution(kernel, x.shape[1:])(x)


def shake(x: np.ndarray, rng: Rng) -> np.ndarray:
    return blur(x, psf.shake(64, 0.5, rng))


def shrink(x: np.ndarray, factor: int = 4) -> np.ndarray:
    return Downsample(factor, x.shape[1:])(x)


def drop(x: np.ndarray, rng: Rng, share: float) -> np.ndarray:
    return Mask(rng.random(x.shape[1:]) > share)(x)


def enlarge(x: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return Resize(x.shape[1:], shape)(x)


# Label: the right answer, the noise level, and the damage. The first six are the UFODM paper's.
CASES: dict[str, tuple[str, float, Callable[[np.ndarray, Rng], np.ndarray]]] = {
    "Shake, up to 64 px": ("blur", 0.02, shake),
    "JPEG 10": ("jpeg", 0.02, lambda x, r: Jpeg(10, x.shape[1:])(x)),
    "Shrunk 4 times": ("lowres", 0.02, lambda x, r: shrink(x)),
    "Half the pixels dropped": ("missing", 0.02, lambda x, r: drop(x, r, 0.5)),
    "Shrunk, 30% dropped": ("lowres missing", 0.02, lambda x, r: drop(shrink(x), r, 0.3)),
    "Shaken, then shrunk": ("blur lowres", 0.02, lambda x, r: shrink(shake(x, r))),
    "Defocus, radius 2 to 6": ("blur", 0.005, lambda x, r: blur(x, psf.disc(r.uniform(2, 6)))),
    "JPEG 30": ("jpeg", 0, lambda x, r: Jpeg(30, x.shape[1:])(x)),
    "Enlarged 3 times": ("lowres", 0, lambda x, r: enlarge(shrink(x, 3), x.shape[1:])),
    "Noise alone": ("", 0.1, lambda x, r: x),
    "Undamaged": ("", 0, lambda x, r: x),
}


def psnr(x: np.ndarray, truth: np.ndarray) -> float:
    return float(-10 * np.log10(max(np.mean((x.clip(0, 1) - truth) ** 2), 1e-10)))


def centre(path: Path, side: int) -> np.ndarray:
    pixels = np.asarray(Image.open(path).convert("RGB")).transpose(2, 0, 1) / 255
    top, left = (max(n - side, 0) // 2 for n in pixels.shape[1:])
    return pixels[:, top : top + side, left : left + side]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="clean images, at least SIDE px a side")
    parser.add_argument("--side", type=int, default=256, help="crop the centre to this")
    parser.add_argument("--count", type=int, default=10)
    options = parser.parse_args()
    truths = [
        centre(path, options.side) for path in sorted(options.folder.iterdir())[: options.count]
    ]
    print("| Damage | Noise | PSNR in | PSNR out | Named exactly | Seconds |\n" + "|---" * 6 + "|")
    for label, (kinds, std, damage) in CASES.items():
        rng, rows = np.random.default_rng(0), []
        for truth in truths:
            y = noise.quantised(noise.gaussian(damage(truth, rng), std, rng), 8)
            pixels = (255 * y).round().astype(np.uint8).transpose(1, 2, 0)
            result = unmar.restore(pixels, scale=truth.shape[1] // y.shape[1])
            restored = np.asarray(result.image).transpose(2, 0, 1) / 255
            scores = psnr(enlarge(y, truth.shape[1:]), truth), psnr(restored, truth)
            rows.append([*scores, result.damage == kinds.split(), result.seconds])
        before, after, named, seconds = np.mean(rows, axis=0)
        print(
            f"| {label} | {std} | {before:.1f} | {after:.1f} | {named:.0%} | {seconds:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
