"""Scenes that are rough or soft by nature, and so pass for noise or for blur."""

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage, special

from training.simulator.dice import log_uniform
from training.simulator.drawings import SIDE, Rng, picture


def dead_leaves(rng: Rng, photograph: Image.Image) -> Image.Image:
    """Small things that hide each other: pebbles, sand, blades, straw or fur."""
    sheet = Image.new("L", (2 * SIDE,) * 2, 40)
    draw, size = ImageDraw.Draw(sheet), log_uniform(rng, 2, 16)
    is_round, spread = rng.random() < 0.5, log_uniform(rng, 0.1, 6)
    count, heading = min(int(9 * SIDE**2 / size**2), 30_000), rng.uniform(0, 3)
    centres, sizes = rng.uniform(0, 2 * SIDE, (count, 2)), size * rng.lognormal(0, 0.5, count)
    angles, shades = rng.normal(heading, spread, count), rng.integers(10, 256, count).tolist()
    arms = sizes[:, None] * np.stack([np.cos(angles), np.sin(angles)], 1)
    arms = np.abs(arms) / 2 + sizes[:, None] / 2 if is_round else 3 * arms
    for box, shade in zip(
        np.hstack([centres - arms, centres + arms]).tolist(), shades, strict=True
    ):
        if is_round:
            draw.ellipse(box, shade, shade // 3)
        else:
            draw.line(box, shade, 1 + int(size / 4))
    values = np.asarray(sheet.reduce(2)) / 255
    return _tinted(rng, values * (1 + rng.uniform(0, 0.3) * _cloud(rng, rng.uniform(0.6, 1.6))))


def masonry(rng: Rng, photograph: Image.Image) -> Image.Image:
    """Bricks, boards, cloth or waves: edges that run only one way or two."""
    rows, columns = np.mgrid[:SIDE, :SIDE] + rng.uniform(0, 2) * _cloud(rng, 2.5)
    angle = rng.choice([0, np.pi / 2, rng.uniform(0, 3)]) + rng.normal(0, 2e-4) * rows
    across = (rows * np.cos(angle) + columns * np.sin(angle)) / (pitch := log_uniform(rng, 4, 45))
    along = (columns * np.cos(angle) - rows * np.sin(angle)) / (pitch * log_uniform(rng, 1.5, 30))
    along = along + 0.5 * np.floor(across)
    joints = np.minimum(np.abs(across % 1 - 0.5), 3 * np.abs(along % 1 - 0.5))
    values = 0.5 + rng.choice([-0.3, 0.3]) * np.tanh((joints - 0.1) * pitch * rng.uniform(0.5, 2))
    return _tinted(rng, values + rng.uniform(0.01, 0.08) * _cloud(rng, rng.uniform(0.7, 1.4)))


def soft(rng: Rng, photograph: Image.Image) -> Image.Image:
    """Clouds, glows, gradients, cells, veins or terrain, which have no sharp edge to lose."""
    kind, field = rng.random(), _cloud(rng, rng.uniform(1.5, 3.2))
    if kind < 0.3:
        knots = rng.uniform(-60, 320, (int(rng.integers(2, 6)),) * 2 + (3,))
        return picture(
            ndimage.zoom(knots, (SIDE / len(knots),) * 2 + (1,), order=rng.choice([1, 3]))
        )
    if kind < 0.55:
        seeds = rng.random((SIDE, SIDE)) > log_uniform(rng, 2e-5, 1.5e-3)
        seeds[SIDE // 2, SIDE // 2] = False
        distance = ndimage.distance_transform_edt(seeds) * (1 + 0.15 * field)
        radius = log_uniform(rng, 3, 50)
        cells = np.tanh((radius - distance) / (radius * rng.uniform(0.15, 0.7)))
        field = rng.choice([-2, 2]) * cells + rng.uniform(0.1, 0.8) * _cloud(rng, rng.uniform(1, 2))
    elif kind < 0.7:
        field = field / 2 - 3 * np.exp(-((_cloud(rng, 2.3) / rng.uniform(0.05, 0.2)) ** 2))
    elif kind < 0.85:
        field = np.gradient(field)[0]
    return _tinted(rng, 0.5 + 0.2 * (field - field.mean()) / field.std())


def still_life(rng: Rng, photograph: Image.Image) -> Image.Image:
    """A few large, plain things at several depths, as in a small part of a camera's file.

    What is in focus has the only sharp edges, and even those are a pixel or two wide.
    """
    rows, columns = np.mgrid[:SIDE, :SIDE].astype(np.float32)

    def surface() -> np.ndarray:
        corner, side = rng.uniform(0, SIDE - 110, 2), log_uniform(rng, 6, 110)
        part = photograph.resize((SIDE,) * 2, Image.Resampling.BICUBIC, (*corner, *(corner + side)))
        values = np.asarray(part, np.float32)
        values = values.mean((0, 1)) + rng.uniform(0.1, 0.7) * (values - values.mean((0, 1)))
        return values * rng.uniform(0.2, 1.2)

    scene, count = surface(), int(rng.integers(2, 8))
    for index in range(count):
        angle, (top, left) = rng.uniform(0, 7), rng.uniform(0.15, 0.85, 2) * SIDE
        along = (rows - top) * np.cos(angle) + (columns - left) * np.sin(angle)
        across = (rows - top) * np.sin(angle) - (columns - left) * np.cos(angle)
        across = across + rng.normal(0, 1e-3) * (rng.random() < 0.5) * along**2
        half = log_uniform(rng, 3, 130)
        depth = np.minimum(half - np.abs(across), log_uniform(rng, 30, 900) - np.abs(along))
        in_focus = index == count - 1 or rng.random() < 0.35
        width = rng.uniform(0.7, 1.5) if in_focus else log_uniform(rng, 1.5, 14)
        shading = 1 + rng.uniform(-0.2, 0.5) * np.cos(across / half * 1.5 + rng.uniform(-1, 1))
        cover = special.ndtr(depth / width)[..., None]
        scene = scene + cover * (surface() * shading[..., None] - scene)
    return picture(scene)


def stars(rng: Rng, photograph: Image.Image) -> Image.Image:
    points = (rng.random((SIDE, SIDE)) < log_uniform(rng, 3e-4, 0.02)) * rng.pareto(
        1.2, (SIDE, SIDE)
    )
    sky = ndimage.gaussian_filter(points, rng.uniform(0.5, 1.3)) + 0.02 * np.exp(_cloud(rng, 1.8))
    return picture(255 * sky[..., None] ** 0.7 * rng.uniform(0.7, 1, 3))


def miniature(rng: Rng, photograph: Image.Image) -> Image.Image:
    """A photograph shrunk until its details are single pixels, and repeated."""
    side = int(rng.integers(100, 230))
    resample = [Image.Resampling.LANCZOS, Image.Resampling.BOX][rng.integers(2)]
    values = np.asarray(photograph.resize((side, side), resample), float)
    values = values + rng.uniform(0, 1) * (values - ndimage.gaussian_filter(values, (2, 2, 0)))
    return picture(np.pad(values, [(0, SIDE - side)] * 2 + [(0, 0)], "symmetric"))


def _cloud(rng: Rng, slope: float) -> np.ndarray:
    """A field of unit variance whose amplitude falls as frequency^-slope."""
    waves = np.hypot(np.fft.fftfreq(SIDE)[:, None], np.fft.rfftfreq(SIDE)) + 3 / SIDE
    field = np.fft.irfft2(np.fft.rfft2(rng.standard_normal((SIDE, SIDE))) * waves**-slope)
    return (field - field.mean()) / field.std()


def _tinted(rng: Rng, values: np.ndarray) -> Image.Image:
    middle, contrast = rng.uniform(50, 190), log_uniform(rng, 70, 300)
    tints = np.ones((2, 3)) if rng.random() < 0.5 else rng.uniform(0.6, 1.2, (2, 3))
    return picture(middle * tints[0] + contrast * tints[1] * (values[..., None] - 0.5))
