"""Pixels that were lost, and what lies on an old print."""

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from training.simulator.dice import Dice, log_uniform
from training.simulator.filters import smoothed, softened, unit


def known_pixels(
    rng: np.random.Generator, shape: tuple[int, ...], only_dropped: bool = False
) -> np.ndarray:
    """False where pixels were dropped, scratched out or torn out."""
    if only_dropped or rng.random() < 0.5:
        return rng.random(shape) > rng.choice([rng.uniform(0.1, 0.88), log_uniform(rng, 0.01, 0.5)])
    return unscratched(rng, shape)


def unscratched(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """False on scratches and holes with hard edges."""
    canvas = Image.new("1", (shape[1], shape[0]), 1)
    draw = ImageDraw.Draw(canvas)
    for _ in range(rng.integers(1, 8)):
        points = rng.uniform(0, shape[::-1], (3, 2))
        if rng.random() < 0.85:
            draw.line(points.ravel().tolist(), fill=0, width=int(rng.integers(1, 8)))
        else:
            draw.ellipse([*points[0], *(points[0] + rng.uniform(2, min(shape) / 3, 2))], fill=0)
    return np.asarray(canvas)


def fill_colours(dice: Dice) -> Tensor:
    kind = dice.uniform(0, 1)
    return torch.where(kind < 0.85, (kind < 0.42).float(), dice.uniform(0, 1))


def dusty(dice: Dice, image: Tensor) -> Tensor:
    """With dust, hairs and cracks: soft, uneven, partly see-through, and mostly light."""
    drawn = [_dust_and_cracks(dice.rng, image.shape[-2:]) for _ in image]
    cover = softened(image.new_tensor(np.stack(drawn))[:, None], dice.uniform(0.3, 0.9))
    cover = cover * (0.85 + 0.25 * unit(smoothed(dice.white_noise(1), dice.uniform(1, 5))))
    shade = torch.where(dice.chance(0.75), dice.uniform(0.7, 1), dice.uniform(0, 0.2))
    return image.lerp(shade, cover.clamp(0, 1))


def _dust_and_cracks(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    canvas = Image.new("L", (2 * shape[1], 2 * shape[0]))
    draw = ImageDraw.Draw(canvas)
    for _ in range(rng.integers(5)):
        turns = rng.normal(0, log_uniform(rng, 0.02, 0.5), 40).cumsum() + rng.uniform(0, 7)
        path = np.cumsum(log_uniform(rng, 1, 12) * np.stack([np.cos(turns), np.sin(turns)], 1), 0)
        path += rng.uniform(0, canvas.size) - path.mean(0)
        draw.line(path.ravel().tolist(), int(rng.integers(130, 256)), int(rng.integers(1, 7)))
    for _ in range(round(log_uniform(rng, 2, 60))):
        corners = rng.uniform(0, canvas.size) + rng.normal(0, log_uniform(rng, 1, 5), (5, 2))
        draw.polygon(corners.ravel().tolist(), int(rng.integers(130, 256)))
    return np.asarray(canvas.reduce(2)) / 255
