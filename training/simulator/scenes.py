"""Undamaged pictures: a folder of photographs, and synthetic ones of the kinds that it lacks."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from training.simulator import drawings, textures
from training.simulator.dice import log_uniform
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
        self, paths: Sequence[Path], synthetic: float, device: str = "cpu", pages: bool = False
    ) -> None:
        photographs = [ImageOps.exif_transpose(Image.open(path)).convert("RGB") for path in paths]
        rng, shares = np.random.default_rng(len(paths)), np.array([*_SYNTHETIC.values()])
        made, shares[0] = [], 2 * shares.sum() if pages else shares[0]
        for kind in rng.choice(
            len(shares), round(6 * synthetic * len(paths)), p=shares / sum(shares)
        ):
            source = photographs[rng.integers(len(paths))]
            source = ImageOps.fit(source, (drawings.SIDE,) * 2, Image.Resampling.LANCZOS)
            made.append([*_SYNTHETIC][kind](rng, source))
        reduced = [image for photograph in photographs for image in _reductions(photograph)]
        self._share = synthetic if made else 0
        self._real, self._made = (
            [torch.tensor(np.asarray(image), device=device).permute(2, 0, 1) for image in images]
            for images in (reduced, made)
        )

    def batch(self, rng: np.random.Generator, count: int, side: int) -> Tensor:
        """(count, 3, side, side) on [0, 1], turned at random."""
        return torch.stack([self._crop(rng, side) for _ in range(count)]) / 255

    def _crop(self, rng: np.random.Generator, side: int) -> Tensor:
        images = self._made if rng.random() < self._share else self._real
        picks = [images[index] for index in rng.integers(len(images), size=4)]
        image = next((x for x in picks if min(x.shape[1:]) >= side), picks[0])
        while min(image.shape[1:]) < side:
            image = torch.cat([image, image.flip(2)], 2).mT
        corners = rng.integers(np.array(image.shape[1:]) - side + 1, size=(2, 2))
        # Flat crops teach little, so the busier of two is taken.
        crops = [image[:, top : top + side, left : left + side] for top, left in corners]
        spreads = torch.stack([crop[1, ::4, ::4].float().diff().std() for crop in crops])
        crop = torch.where(spreads[0] > spreads[1], crops[0], crops[1]).rot90(
            int(rng.integers(4)), (1, 2)
        )
        return crop.flip(2) if rng.random() < 0.5 else crop


def _reductions(image: Image.Image) -> list[Image.Image]:
    fit = min(1, LONGEST_SIDE / max(image.size))
    factors = [max(fit * scale, SHORTEST_SIDE / min(image.size)) for scale in _SCALES]
    sizes = [(round(image.width * factor), round(image.height * factor)) for factor in factors]
    return [image.resize(size, Image.Resampling.LANCZOS) for size in sizes]
