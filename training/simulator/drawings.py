"""Print, screens, codes and lettering: undamaged pictures that look like damage in many ways."""

from functools import cache
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from training.simulator.dice import log_uniform

SIDE = 448
_LETTERS = list("eeeetttaaaooiinnsshrrdlcumwfgypbvkTAS0129.,      ")
_FONTS = "DejaVuSans", "DejaVuSans-Bold", "DejaVuSansMono", "DejaVuSerif", "STIXGeneral", "cmr10"
Rng = np.random.Generator


def page(rng: Rng, photograph: Image.Image) -> Image.Image:
    """Ink on paper, as a scanner or a camera would show it."""
    paper, ink = _paper_and_ink(rng)
    sheet = Image.new("RGB", (2 * SIDE,) * 2, paper)
    _shapes(rng, sheet, ink, 2)
    _write(rng, sheet, ink, round(log_uniform(rng, 18, 110)))
    if rng.random() < 0.6:
        sheet = sheet.rotate(rng.normal(0, 6), Image.Resampling.BICUBIC, fillcolor=paper)
    shade = 1 - rng.uniform(-0.3, 0.5) * ndimage.zoom(rng.random((2, 2)), SIDE / 2, order=1)
    return picture(np.asarray(sheet.reduce(2)) * shade.clip(0, 1)[..., None])


def screen(rng: Rng, photograph: Image.Image) -> Image.Image:
    """Small print, rules and panels whose edges lie exactly on the pixels."""
    paper, ink = _paper_and_ink(rng)
    sheet = Image.new("RGB", (SIDE,) * 2, paper)
    _shapes(rng, sheet, ink, 1)
    if rng.random() < 0.35:
        for at in range(int(rng.integers(9)), SIDE, int(rng.integers(6, 40))):
            ends = rng.integers(SIDE // 3, 2 * SIDE, 2).tolist()
            ImageDraw.Draw(sheet).line([0, at, ends[0], at], ink)
            ImageDraw.Draw(sheet).line([at, 0, at, ends[1]], ink)
    if rng.random() < 0.8:
        _write(rng, sheet, ink, int(rng.integers(9, 22)), smooth=rng.random() < 0.55)
    if rng.random() < 0.3:
        left, top = rng.integers(0, SIDE - 100, 2).tolist()
        sheet.paste(photograph.reduce(3), (left, top))
    return sheet


def diagram(rng: Rng, photograph: Image.Image) -> Image.Image:
    """Flat shapes, rings and strokes, often in pure black and white, as logos and charts have."""

    def colour() -> tuple[int, ...]:
        tone = int(rng.choice([0, 255, int(rng.integers(256))]))
        return (tone,) * 3 if rng.random() < 0.75 else tuple(rng.integers(256, size=3).tolist())

    zoom = int(rng.integers(1, 3))
    sheet = Image.new("RGB", (zoom * SIDE,) * 2, colour())
    draw = ImageDraw.Draw(sheet)
    for size in np.sort(rng.uniform(0.05, 0.5, rng.integers(3, 14)))[::-1]:
        centre, half = rng.uniform(0.25, 0.75, 2), size * rng.uniform(0.5, 1, 2)
        box = (sheet.width * np.concatenate([centre - half, centre + half])).tolist()
        width, kind = zoom * round(log_uniform(rng, 1, 16)), rng.random()
        if kind < 0.2:
            draw.line(rng.uniform(0, sheet.width, 8).tolist(), colour(), width)
        else:
            shape = draw.ellipse if kind < 0.8 else draw.rectangle
            shape(box, colour() if rng.random() < 0.7 else None, colour(), width)
            if kind < 0.5:
                # What is left of the shape is a band of uneven width.
                inset = np.ptp(np.reshape(box, (2, 2)), 0).min() * rng.uniform(0.01, 0.06, 4)
                shape((box + inset * [1, 1, -1, -1]).tolist(), colour())
    return sheet.reduce(zoom)


def squares(rng: Rng, photograph: Image.Image) -> Image.Image:
    """A bar code, or pixel art."""
    cell = int(rng.integers(2, 11))
    count = SIDE // cell + 1
    if rng.random() < 0.5:
        bits = rng.random((count if rng.random() < 0.7 else 1, count)) < 0.5
        small = picture(np.array(_paper_and_ink(rng))[bits.astype(int)])
    else:
        small = photograph.resize((count, count)).quantize(int(rng.integers(3, 20))).convert("RGB")
    return small.resize((count * cell,) * 2, Image.Resampling.NEAREST)


def halftone(rng: Rng, photograph: Image.Image) -> Image.Image:
    """A photograph printed in dots of one ink or three, or dithered."""
    if rng.random() < 0.2:
        palette = photograph.quantize(int(rng.integers(4, 64)))
        dithered = (
            photograph.convert("1") if rng.random() < 0.5 else photograph.quantize(palette=palette)
        )
        return dithered.convert("RGB")
    inks = 3 if rng.random() < 0.5 else 1
    tones = np.asarray(photograph.resize((2 * SIDE,) * 2), np.float32) / 255
    rows, columns = (
        np.mgrid[: 2 * SIDE, : 2 * SIDE].astype(np.float32) * np.pi / rng.uniform(2.5, 9)
    )
    first, planes = rng.choice([0, np.pi / 4, rng.uniform(0, 2)]), []
    for ink in range(inks):
        cos, sin = np.cos(first + 0.52 * ink).item(), np.sin(first + 0.52 * ink).item()
        dots = np.cos(rows * cos + columns * sin) + np.cos(rows * sin - columns * cos)
        planes.append((tones[..., (ink + 1) % 3] > 0.5 + dots / 4).astype(np.float32))
    printed = np.roll(np.dstack(planes * (3 // inks)), 1, 2)
    printed = ndimage.gaussian_filter(printed, (width := rng.uniform(0.5, 2), width, 0))
    return picture(rng.uniform(0, 50) + rng.uniform(170, 255) * printed).reduce(2)


def annotated(rng: Rng, photograph: Image.Image) -> Image.Image:
    """A photograph with bars, frames or a caption that somebody put there on purpose."""
    sheet, colour = photograph.copy(), (int(rng.choice([0, 0, 255])),) * 3
    draw = ImageDraw.Draw(sheet)
    for _ in range(rng.integers(1, 5)):
        kind, corner = rng.random(), rng.uniform(0, 0.75 * np.array(sheet.size))
        if kind < 0.5:
            draw.rectangle([*corner, *(corner + rng.uniform([40, 8], [220, 50]))], colour)
        elif kind < 0.65:
            box = [*corner, *(corner + rng.uniform(50, 200, 2))]
            draw.rectangle(box, None, colour, int(rng.integers(1, 6)))
        else:
            font = _font(rng.choice(_FONTS), round(log_uniform(rng, 14, 80)))
            draw.text(tuple(corner), "".join(rng.choice(_LETTERS, 12)), colour, font)
    return sheet


def _paper_and_ink(rng: Rng) -> tuple[tuple[int, ...], tuple[int, ...]]:
    tint = rng.choice([0, 6, 40])
    pair = [
        rng.uniform(150, 300) + rng.normal(0, tint, 3),
        rng.uniform(-50, 90) + rng.normal(0, tint, 3),
    ]
    pair = [np.full(3, 255), np.zeros(3)] if rng.random() < 0.2 else pair
    paper, ink = (tuple(x.clip(0, 255).astype(int).tolist()) for x in pair)
    return (ink, paper) if rng.random() < 0.25 else (paper, ink)


def _shapes(rng: Rng, sheet: Image.Image, ink: tuple[int, ...], thickness: int) -> None:
    draw = ImageDraw.Draw(sheet)
    for _ in range(rng.choice([0, 0, 4, 25])):
        box = np.sort(rng.uniform(0, sheet.width, (2, 2)), 0).ravel().tolist()
        fill = tuple(rng.integers(256, size=3).tolist()) if rng.random() < 0.25 else None
        shape = draw.ellipse if rng.random() < 0.5 else draw.rectangle
        shape(box, fill, ink, thickness * int(rng.integers(1, 5)))


def _write(
    rng: Rng, sheet: Image.Image, ink: tuple[int, ...], height: int, smooth: bool = True
) -> None:
    draw, font = ImageDraw.Draw(sheet), _font(rng.choice(_FONTS), height)
    draw.fontmode, margin = "L" if smooth else "1", rng.uniform(-0.1, 0.15) * sheet.width
    for top in np.arange(4, sheet.height, height * log_uniform(rng, 1.1, 2.5)):
        words = "".join(rng.choice(_LETTERS, int(rng.uniform(0.4, 1) * 2.5 * sheet.width / height)))
        draw.text((margin, top), words, ink, font)


@cache
def _font(name: str, height: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(
        Path(matplotlib.get_data_path(), "fonts", "ttf", f"{name}.ttf"), height
    )


def picture(values: np.ndarray) -> Image.Image:
    return Image.fromarray(values.round().clip(0, 255).astype(np.uint8))
