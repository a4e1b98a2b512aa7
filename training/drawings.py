"""Synthetic pages of text, diagrams and line art, which a folder of photographs lacks."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

_SIDE = 512
_LETTERS = list("eeeetttaaaooiinnsshrrdlcumwfgypbvkTAS0129.,      ")


def drawing(rng: np.random.Generator) -> np.ndarray:
    """(512, 512, 3) uint8: ink on paper, as a screen or a scanner would show it."""
    paper, ink = rng.uniform(170, 270) + rng.normal(0, 6, 3), rng.uniform(-20, 90, 3)
    paper, ink = (ink, paper) if rng.random() < 0.2 else (paper, ink)
    page = Image.new("RGB", (2 * _SIDE,) * 2, _colour(paper))
    draw = ImageDraw.Draw(page)
    for _ in range(rng.choice([0, 4, 25])):
        box = np.sort(rng.uniform(0, 2 * _SIDE, (2, 2)), 0).ravel().tolist()
        fill = _colour(rng.uniform(0, 255, 3)) if rng.random() < 0.25 else None
        shape = draw.ellipse if rng.random() < 0.5 else draw.rectangle
        shape(box, fill, _colour(ink), int(rng.integers(2, 9)))
    height = int(np.exp(rng.uniform(np.log(20), np.log(110))))
    font, margin = ImageFont.load_default(height), rng.uniform(0, 200)
    for top in np.arange(10, 2 * _SIDE, height * rng.uniform(1.1, 2.5)):
        words = "".join(rng.choice(_LETTERS, int(rng.uniform(0.3, 1) * 5 * _SIDE / height)))
        draw.text((margin, top), words, _colour(ink), font)
    if rng.random() < 0.5:
        page = page.rotate(rng.normal(0, 6), Image.Resampling.BICUBIC, fillcolor=_colour(paper))
    return np.asarray(page.reduce(2))


def _colour(values: np.ndarray) -> tuple[int, ...]:
    return tuple(values.clip(0, 255).astype(int).tolist())
