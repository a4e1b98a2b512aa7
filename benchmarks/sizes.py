"""Wall time and peak memory of the whole command: python benchmarks/sizes.py FOLDER [MEGAPIXELS...]

Each input is a mosaic of the folder's photographs. It is shaken or, for a size such as 50j,
compressed. A size of 0 is a folder of 200 small JPEGs.
"""

import json
import subprocess
import sys
import tempfile
import time
from itertools import cycle
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from unmar.operators import Convolution, psf

CELL = 500
# A direct child would start with this process's peak memory.
GO_BETWEEN = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def report(label: str, *words: object) -> None:
    began = time.perf_counter()
    command = [
        sys.executable,
        "-c",
        GO_BETWEEN,
        sys.executable,
        "-m",
        "unmar",
        *map(str, words),
        "--json",
    ]
    first, *_, peak = subprocess.check_output(command, text=True).splitlines()
    said = "+".join(json.loads(first)["damage"])
    print(
        f"| {label} | {said} | {time.perf_counter() - began:.1f} s | {int(peak) / 2**20:.2f} GiB |",
        flush=True,
    )


def mosaic(photos: list[Image.Image], megapixels: float, shaken: bool) -> Image.Image:
    cells, rng = cycle(photos), np.random.default_rng(0)
    rows = round((megapixels * 1e6 / 1.25) ** 0.5 / CELL)
    columns = round(megapixels * 1e6 / CELL**2 / rows)
    clean = np.vstack([np.hstack([next(cells) for _ in range(columns)]) for _ in range(rows)])
    shake = Convolution(psf.shake(31, 0.5, 1), clean.shape[:2])
    for plane in np.moveaxis(clean, 2, 0) if shaken else ():
        plane[:] = (
            (shake(plane.astype("f4")) + 2.5 * rng.standard_normal(plane.shape, "f4"))
            .round()
            .clip(0, 255)
        )
    return Image.fromarray(clean)


def main() -> None:
    paths = sorted(Path(sys.argv[1]).iterdir())
    photos = [ImageOps.fit(Image.open(path).convert("RGB"), (CELL, CELL)) for path in paths]
    for word in sys.argv[2:] or ("1", "12", "50j", "0"):
        size, shaken = float(word.removesuffix("j")), not word.endswith("j")
        with tempfile.TemporaryDirectory() as name:
            if size:
                path = f"{name}/a.png" if shaken else f"{name}/a.jpg"
                mosaic(photos, size, shaken).save(path, compress_level=1, quality=20)
                for command in "identify", "restore":
                    report(f"{command}, {size:g} MP", command, name)
                continue
            for number, photo in zip(range(200), cycle(photos)):
                photo.resize((256, 256)).save(f"{name}/{number}.jpg", quality=20)
            report("200 images", "restore", name)
            report("200 images, already done", "restore", name)


if __name__ == "__main__":
    main()
