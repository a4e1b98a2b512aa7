"""The pictures on the page for photographers: python benchmarks/gallery.py docs/gallery

The photographs are scikit-image's samples, which no network was trained on. The damage is simulated
with SciPy and Pillow, and each result has default settings unless its line says otherwise.
"""

import io
import sys
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage
from skimage import data, metrics

import unmar
from unmar.operators import psf

RNG = np.random.default_rng(0)


def stored(values: np.ndarray, noise: float = 1) -> np.ndarray:
    return (values + noise * RNG.standard_normal(values.shape)).round().clip(0, 255).astype("u1")


def grainy(clean: np.ndarray) -> np.ndarray:
    fine = ndimage.gaussian_filter(RNG.standard_normal((*clean.shape[:2], 1)), (0.7, 0.7, 0))
    coarse = ndimage.gaussian_filter(RNG.standard_normal(clean.shape), (2.5, 2.5, 0))
    file = io.BytesIO()
    noisy = stored(clean + 10 * fine / fine.std() + 7 * coarse / coarse.std())
    Image.fromarray(noisy).save(file, "JPEG", quality=92)
    return np.asarray(Image.open(file))


def rolled(clean: np.ndarray) -> np.ndarray:
    def view(time: float) -> np.ndarray:
        light = ndimage.rotate(
            (clean / 255) ** 2.2, 2.5 * time, reshape=False, order=1, mode="mirror"
        )
        return ndimage.shift(light, (5 * time, -9 * time, 0), order=1, mode="mirror")

    return stored(255 * np.mean([view(t) for t in np.linspace(-0.5, 0.5, 31)], 0) ** (1 / 2.2))


def dusty(clean: np.ndarray) -> np.ndarray:
    layer = Image.new("L", (3 * clean.shape[1], 3 * clean.shape[0]))
    for length in [60] * 5 + [2] * 40:
        turns = RNG.normal(0, 0.15, length).cumsum() + RNG.uniform(0, 7)
        path = RNG.uniform(0, layer.size) + np.cumsum(7 * np.c_[np.cos(turns), np.sin(turns)], 0)
        ImageDraw.Draw(layer).line(path.ravel().tolist(), 220, int(RNG.integers(4, 8)))
    cover = ndimage.gaussian_filter(np.asarray(layer.reduce(3)) / 255, 0.5)[..., None]
    return stored(clean + cover * (245.0 - clean))


def soft_face(clean: np.ndarray) -> np.ndarray:
    rows, columns = np.indices(clean.shape[:2])
    share = np.clip((95 - np.hypot(rows - 120, columns - 225)) / 8, 0, 1)[..., None]
    soft = ndimage.convolve(clean.astype(float), psf.disc(4)[..., None])
    return stored(clean + share * (soft - clean))


def main() -> None:
    folder, face = Path(sys.argv[1]), data.astronaut()[:300, :440]
    cases: list[tuple[str, np.ndarray, Any, dict[str, Any]]] = [
        ("grain", data.chelsea(), grainy, {}),
        ("shake", data.astronaut()[:400, :440], rolled, {}),
        ("dust", data.coffee()[40:340, 80:520], dusty, {}),
        ("focus", face, soft_face, {"region": (135, 30, 180, 180)}),
    ]
    folder.mkdir(exist_ok=True)
    for name, clean, damage, options in cases:
        result = unmar.restore(before := damage(clean), **options)
        gap = np.full((len(clean), 8, 3), 255, "u1")
        pair = Image.fromarray(np.hstack([before, gap, result.image]))
        pair.save(folder / f"{name}.jpg", quality=90, subsampling=0)
        scores = (metrics.peak_signal_noise_ratio(clean, x) for x in (before, result.image))
        print(f"{name}: {result.verdict}, {{:.1f}} to {{:.1f}} dB".format(*scores))


if __name__ == "__main__":
    main()
