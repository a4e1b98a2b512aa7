"""Undamaged pictures: a folder of photographs, and synthetic ones of the kinds that it lacks."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from training.simulator import drawings, textures
from training.simulator.dice import log_uniform
from training.simulator.workers import mapped
from unmar.methods.fast.mean import deblocked
from unmar.methods.fast.observations import Quantised
from unmar.methods.fast.steps import Stepper
from unmar.operators import Jpeg
from unmar.priors import load_prior

LONGEST_SIDE, SHORTEST_SIDE, HOLD_OUT_EVERY = 1024, 256, 16
# Reducing a photograph also erases any JPEG grid that it carries.
_SCALES = 0.97, 0.85, 0.68, 0.5


def split(folder: Path) -> tuple[list[Path], list[Path]]:
    """The image files under a folder: those to train on, and every 16th, which is held out."""
    known = Image.registered_extensions()
    paths = sorted(path for path in folder.rglob("*") if path.suffix.lower() in known)
    if len(paths) < 2:
        raise SystemExit(f"{folder} needs at least two photographs")
    return [p for i, p in enumerate(paths) if i % HOLD_OUT_EVERY], paths[::HOLD_OUT_EVERY]


def _restored(rng: np.random.Generator, photograph: Image.Image) -> Image.Image:
    """One of unmar's own results, which keeps traces of the JPEG grid and must be left alone."""
    clean = torch.tensor(np.asarray(photograph.reduce(2))).permute(2, 0, 1)[None] / 255
    jpeg = Jpeg(round(log_uniform(rng, 8, 60)), clean.shape[-2:])
    blocks = Quantised(jpeg, jpeg(clean))
    restored = deblocked(blocks, Stepper(load_prior(), 0), blocks.sigmas()).image
    return drawings.picture(255 * restored[0].permute(1, 2, 0).numpy())


_SYNTHETIC = {
    drawings.page: 4,
    drawings.screen: 4,
    drawings.diagram: 3,
    drawings.squares: 1,
    drawings.halftone: 1.5,
    drawings.annotated: 2,
    textures.dead_leaves: 2.5,
    textures.masonry: 1.5,
    textures.soft: 4,
    textures.still_life: 5,
    textures.stars: 0.5,
    textures.miniature: 1.5,
    _restored: 2.5,
}


class Scenes:
    """`synthetic` is the share of crops that are not photographs. With `pages`, most are text."""

    def __init__(
        self,
        paths: Sequence[Path],
        synthetic: float,
        device: str = "cpu",
        pages: bool = False,
        workers: int = 0,
    ) -> None:
        shares = np.array([*_SYNTHETIC.values()])
        shares[0] = 2 * shares.sum() if pages else shares[0]
        # A GPU sees each picture many more times, so it needs more of them.
        each = synthetic * (6 if device == "cpu" else 18)

        def from_photograph(index: int) -> list[np.ndarray]:
            rng = np.random.default_rng([len(paths), index])
            photograph = ImageOps.exif_transpose(Image.open(paths[index])).convert("RGB")
            count = round(each * (index + 1)) - round(each * index)
            source = ImageOps.fit(photograph, (drawings.SIDE,) * 2, Image.Resampling.LANCZOS)
            kinds = rng.choice(len(shares), count, p=shares / sum(shares))
            made = [[*_SYNTHETIC][kind](rng, source.copy()) for kind in kinds]
            return [np.array(image) for image in (*_reductions(photograph), *made)]

        groups = mapped(from_photograph, len(paths), workers)
        real = [image for group in groups for image in group[: len(_SCALES)]]
        images = real + [image for group in groups for image in group[len(_SCALES) :]]
        self._real, self._share = len(real), synthetic * (len(images) > len(real))
        self._shapes = np.array([image.shape[:2] for image in images])
        self._starts = self._shapes.prod(1).cumsum() - self._shapes.prod(1)
        # With all pixels in one table, a batch of crops is one look-up.
        pixels = np.concatenate([image.reshape(-1, 3) for image in images])
        self._pixels = torch.from_numpy(pixels).to(device)

    def batch(self, rng: np.random.Generator, count: int, side: int) -> Tensor:
        """(count, 3, side, side) on [0, 1], turned at random. Small pictures are mirrored."""
        is_made = rng.random((count, 1)) < self._share
        last = np.where(is_made, len(self._shapes), self._real)
        picks = rng.integers(self._real * is_made, last, (count, 4))
        picks = picks[np.arange(count), (self._shapes[picks].min(2) >= side).argmax(1)]
        first, second = (self._places(rng, picks, side) for _ in range(2))
        # Flat crops teach little, so the busier of two is taken.
        spreads = [
            self._at(x[..., ::4])[..., 1].float().diff().std((1, 2)) for x in (first, second)
        ]
        places = torch.where((spreads[0] > spreads[1])[:, None, None], first, second)
        return self._at(places).permute(0, 3, 1, 2).contiguous() / 255

    def _places(self, rng: np.random.Generator, picks: np.ndarray, side: int) -> Tensor:
        """(count, 2, side). A row's number plus a column's is a pixel's place in the table."""
        sizes = self._shapes[picks, :, None]
        lines = (rng.integers(np.maximum(sizes - side, 0) + 1) + np.arange(side)) % (2 * sizes)
        lines = np.minimum(lines, 2 * sizes - 1 - lines)
        lines[:, 0] = lines[:, 0] * sizes[:, 1] + self._starts[picks, None]
        lines = np.where(rng.random(sizes.shape) < 0.5, lines, lines[..., ::-1])
        lines = np.where(rng.random((len(picks), 1, 1)) < 0.5, lines, lines[:, ::-1])
        return torch.from_numpy(lines).to(self._pixels.device, non_blocking=True)

    def _at(self, places: Tensor) -> Tensor:
        return self._pixels[places[:, 0, :, None] + places[:, 1, None]]


def _reductions(image: Image.Image) -> list[Image.Image]:
    fit = min(1, LONGEST_SIDE / max(image.size))
    factors = [max(fit * scale, SHORTEST_SIDE / min(image.size)) for scale in _SCALES]
    sizes = [(round(image.width * factor), round(image.height * factor)) for factor in factors]
    return [image.resize(size, Image.Resampling.LANCZOS) for size in sizes]
