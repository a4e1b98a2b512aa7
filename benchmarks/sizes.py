"""Wall time and peak memory of the whole command: python benchmarks/sizes.py FOLDER [CASE...]

Each input is a mosaic of the folder's photographs. A case is its size in megapixels, and it is
shaken unless a letter follows: g for a grainy JPEG, j for heavy compression. A case of 0 is a
folder of 200 small JPEGs, "options" times what each option adds, and "routes" times the other ways
in: deep files, a stack, a cluster and the web page. The peer is scikit-image's Richardson-Lucy,
which is given the kernel and reads and writes no file.
"""

import json
import subprocess
import sys
import tempfile
import time
import uuid
from itertools import cycle
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import tifffile
from PIL import Image, ImageOps
from scipy import ndimage
from skimage.restoration import richardson_lucy

from unmar.operators import Convolution, psf

CELL, SHAKE = 500, psf.shake(31, 0.5, 1)
OPTIONS = "", "--uncertainty", "--draws 4", "--report"
# A direct child would start with this process's peak memory.
GO_BETWEEN = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def report(label: str, *words: object, peer: float = 0) -> None:
    began = time.perf_counter()
    command = [sys.executable, "-c", GO_BETWEEN, sys.executable, "-m", "unmar", *map(str, words)]
    first, *_, peak = subprocess.check_output([*command, "--json"], text=True).splitlines()
    seconds, said = time.perf_counter() - began, "+".join(json.loads(first)["damage"])
    cells = [label, said, f"{seconds:.1f} s", f"{int(peak) / 2**20:.2f} GiB"]
    cells += [f"{peer / seconds:.1f} times the pace of {peer:.0f} s"] if peer else []
    print("|", " | ".join(cells), "|", flush=True)


def mosaic(photos: list[Image.Image], megapixels: float) -> np.ndarray:
    cells, rows = cycle(photos), round((megapixels * 1e6 / 1.25) ** 0.5 / CELL)
    columns = round(megapixels * 1e6 / CELL**2 / rows)
    return np.vstack([np.hstack([next(cells) for _ in range(columns)]) for _ in range(rows)])


def saved(clean: np.ndarray, kind: str, folder: str) -> str:
    rng, image = np.random.default_rng(0), clean.copy()
    for plane in np.moveaxis(image, 2, 0) if kind != "j" else ():
        noise = rng.standard_normal(plane.shape, "f4")
        if kind == "g":
            seen = plane + 15 * ndimage.gaussian_filter(noise, 0.7)
        else:
            seen = Convolution(SHAKE, plane.shape)(plane.astype("f4")) + 2.5 * noise
        plane[:] = seen.round().clip(0, 255)
    path = f"{folder}/a.jpg" if kind else f"{folder}/a.png"
    Image.fromarray(image).save(path, compress_level=1, quality=20 if kind == "j" else 92)
    return path


def peer_seconds(image: np.ndarray) -> float:
    """Three channels of its default 50 iterations, from the time of 10 on one channel."""
    plane, began = image[..., 0].astype("f4") / 255, time.perf_counter()
    richardson_lucy(plane, SHAKE.astype("f4"), 10)
    return 15 * (time.perf_counter() - began)


def page_seconds(path: str) -> float:
    """From the start of the upload until the result can be shown, on a server that is running."""
    command = [sys.executable, "-m", "unmar", "serve", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            session = f"{server.stdout.readline().split()[1]}sessions/{uuid.uuid4()}"
            with urlopen(f"{session}/events") as events:
                began = time.perf_counter()
                urlopen(f"{session}/items?name={Path(path).name}", Path(path).read_bytes()).close()
                next(line for line in events if b'"version": "' in line)
                return time.perf_counter() - began
        finally:
            server.terminate()


def routes(photos: list[Image.Image], folder: str) -> None:
    for megapixels in 0.25, 12:
        path = saved(mosaic(photos, megapixels), "g", folder)
        print(f"| page, {megapixels}g | | {page_seconds(path):.1f} s |", flush=True)
    tifffile.imwrite(deep := f"{folder}/deep.tif", np.asarray(Image.open(path)).astype("u2") * 257)
    report("12g in 16 bits, to a PNG", "restore", deep, "--format", "png")
    pages = [np.asarray(Image.open(saved(np.asarray(one), "g", folder))) for one in photos[:8]]
    with tifffile.TiffWriter(stack := f"{folder}/stack.tif") as file:
        for page in pages:
            file.write(page, metadata=None)
    report("a stack of 8, 0.25g", "restore", stack)
    report("40 images, --workers 2", "restore", small_files(photos, 40, folder), "--workers", 2)


def small_files(photos: list[Image.Image], count: int, folder: str) -> Path:
    (inner := Path(folder, "small")).mkdir()
    for number, photo in zip(range(count), cycle(photos)):
        photo.resize((256, 256)).save(inner / f"{number}.jpg", quality=20)
    return inner


def main() -> None:
    paths = sorted(Path(sys.argv[1]).iterdir())
    photos = [ImageOps.fit(Image.open(path).convert("RGB"), (CELL, CELL)) for path in paths]
    for case in sys.argv[2:] or ("1", "12", "12g", "50j", "0", "options", "routes"):
        with tempfile.TemporaryDirectory() as folder:
            if case == "options":
                path = saved(mosaic(photos, 0.25), "", folder)
                for options in OPTIONS:
                    report(f"restore {options}", "restore", path, "--overwrite", *options.split())
            elif case == "0":
                inner = small_files(photos, 200, folder)
                report("200 images", "restore", inner)
                report("200 images, already done", "restore", inner)
            elif case == "routes":
                routes(photos, folder)
            else:
                size = case.rstrip("gj")
                path = saved(clean := mosaic(photos, float(size)), case[len(size) :], folder)
                peer = 0 if case.endswith("j") else peer_seconds(clean)
                report(f"identify, {case}", "identify", path)
                report(f"restore, {case}", "restore", path, peer=peer)


if __name__ == "__main__":
    main()
