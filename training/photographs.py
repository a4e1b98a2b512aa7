"""A folder of photographs as a source of clean crops."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from training.drawings import drawing

LONGEST_SIDE = 1024
SHORTEST_SIDE = 256
HOLD_OUT_EVERY = 16


def split(folder: Path) -> tuple[list[Path], list[Path]]:
    """The image files under a folder: those to train on, and every 16th to score on."""
    known = Image.registered_extensions()
    paths = sorted(path for path in folder.rglob("*") if path.suffix.lower() in known)
    if len(paths) < 2:
        raise SystemExit(f"{folder} needs at least two photographs")
    return [p for i, p in enumerate(paths) if i % HOLD_OUT_EVERY], paths[::HOLD_OUT_EVERY]


class Photographs:
    """Each photograph at several reductions, which also erase any JPEG grid that it carries."""

    def __init__(
        self, paths: Sequence[Path], scales: Sequence[float] = (0.93, 0.7, 0.5), drawn: float = 0
    ) -> None:
        """`drawn` adds that many synthetic drawings for each photograph."""
        self.images = [image for path in paths for image in _reductions(path, scales)]
        rng = np.random.default_rng(len(paths))
        self.images += [drawing(rng) for _ in range(round(drawn * len(self.images)))]

    def crop(self, rng: np.random.Generator, size: int) -> np.ndarray:
        """One randomly turned (height, width, 3) uint8 crop, at most `size` a side."""
        image = self.images[rng.integers(len(self.images))]
        top, left = (rng.integers(max(side - size, 0) + 1) for side in image.shape[:2])
        crop = np.rot90(image[top : top + size, left : left + size], int(rng.integers(4)))
        return crop[:, ::-1] if rng.random() < 0.5 else crop

    def batch(self, rng: np.random.Generator, count: int, size: int, grey: bool = False) -> Tensor:
        """(count, channels, size, size) on [0, 1]. Flat crops teach little, so they are rarer."""
        crops = [max((self.crop(rng, size) for _ in range(2)), key=_busyness) for _ in range(count)]
        batch = torch.from_numpy(np.stack(crops)).permute(0, 3, 1, 2).contiguous() / 255
        return batch.mean(1, keepdim=True) if grey else batch


def _busyness(crop: np.ndarray) -> float:
    return float(crop[::4, ::4, 1].std())


def _reductions(path: Path, scales: Sequence[float]) -> list[np.ndarray]:
    image = Image.open(path).convert("RGB")
    fit = min(1, LONGEST_SIDE / max(image.size))
    factors = [max(fit * scale, SHORTEST_SIDE / min(image.size)) for scale in scales]
    sizes = [(round(image.width * factor), round(image.height * factor)) for factor in factors]
    return [np.asarray(image.resize(size, Image.Resampling.LANCZOS)) for size in sizes]
