"""The outlines of what lies on an old print or a negative: hairs, cracks, scuffs and dust."""

import numpy as np
from PIL import Image, ImageDraw

from training.simulator.dice import log_uniform
from training.simulator.drawings import Rng

# Outlines are drawn this many times too large, and then reduced.
_ZOOM = 2


class Sheet:
    """How much of each pixel is covered. Points are complex numbers, in pixels."""

    def __init__(self, rng: Rng, side: int) -> None:
        self.rng, self.side = rng, side
        self._canvas = Image.new("L", (_ZOOM * side,) * 2)
        self._draw = ImageDraw.Draw(self._canvas)

    def anywhere(self, count: int = 1) -> np.ndarray:
        return self.rng.uniform(0, self.side, (count, 2)) @ np.array([1, 1j])

    def scatter(self, count: int) -> np.ndarray:
        return self.rng.standard_normal((count, 2)) @ np.array([1, 1j])

    def stroke(self, path: np.ndarray, width: np.ndarray | float, opacity: float = 1) -> None:
        """The width may differ along the path. Under one drawn pixel, a stroke gets fainter."""
        tangent = np.gradient(path)
        drawn = np.maximum(_ZOOM * np.asarray(width), 1)
        across = 0.5j * (drawn - 1) / _ZOOM * tangent / (np.abs(tangent) + 1e-9)
        opacity *= min(_ZOOM * float(np.mean(width)), 1)
        self.patch(np.concatenate([path + across, (path - across)[::-1]]), opacity)

    def patch(self, outline: np.ndarray, opacity: float = 1) -> None:
        self._draw.polygon((_ZOOM * outline).view(float).tolist(), round(255 * opacity))

    def cover(self) -> np.ndarray:
        return np.asarray(self._canvas.reduce(_ZOOM), np.float32) / 255


def worn(rng: Rng, side: int, size: float) -> tuple[np.ndarray, float]:
    """The cover of one kind of wear, whose details are `size` times the usual, and how much it
    should be broken up, from 0 to 1."""
    sheet, kinds = Sheet(rng, side), [_hairs, _cracks, _scuffs, _dust, _grit, _tramlines]
    roughness = kinds[rng.choice(len(kinds), p=[0.28, 0.17, 0.2, 0.17, 0.16, 0.02])](sheet, size)
    return sheet.cover(), roughness


def _wander(rng: Rng, count: int, span: float) -> np.ndarray:
    """A smooth random curve of unit variance, which forgets its value over `span` samples."""
    knots = rng.standard_normal(int(count / span) + 3)
    return np.interp(np.arange(count) / span + rng.random(), np.arange(len(knots)), knots)


def _through(point: np.ndarray, headings: np.ndarray, step: float) -> np.ndarray:
    path = np.cumsum(step * np.exp(1j * headings))
    return path - path[len(path) // 2] + point


def _hairs(sheet: Sheet, size: float) -> float:
    """Hairs bend one way and then another. Fibres of lint are thinner, and curl up."""
    rng, is_lint = sheet.rng, sheet.rng.random() < 0.3
    centre = sheet.anywhere()
    for _ in range(rng.integers(1, 5 if is_lint else 3)):
        count = round(log_uniform(rng, 8, 70) if is_lint else log_uniform(rng, 14, 170))
        bend = log_uniform(rng, 0.15, 0.6) if is_lint else log_uniform(rng, 0.035, 0.25)
        headings = np.cumsum(bend * _wander(rng, count, rng.uniform(2, 12))) + rng.uniform(0, 7)
        width = size * (log_uniform(rng, 0.5, 2) if is_lint else log_uniform(rng, 0.8, 3.6))
        point = centre + 7 * size * sheet.scatter(1) if is_lint else sheet.anywhere()
        widths = width * (1 + rng.uniform(0, 0.2) * _wander(rng, count, 9))
        sheet.stroke(_through(point, headings, 2 * size), widths, rng.uniform(0.7, 1))
    return rng.uniform(-0.4, 0.3)


def _cracks(sheet: Sheet, size: float) -> float:
    """Folds in the emulsion: nearly straight, with ragged edges, and thinner branches."""
    rng, count = sheet.rng, round(log_uniform(sheet.rng, 15, 220))
    heading = rng.uniform(0, 7) if rng.random() < 0.75 else np.pi / 2 * rng.integers(4)
    start, width, ragged = sheet.anywhere(), size * log_uniform(rng, 1, 5), rng.uniform(0.1, 0.45)
    for branch in range(rng.integers(1, 6)):
        headings = heading + rng.uniform(0.03, 0.3) * _wander(rng, count, rng.uniform(6, 30))
        path = _through(start, headings + ragged * _wander(rng, count, 1.5), 1.5 * size)
        path = path - path[0] + start if branch else path
        swell = ragged * rng.standard_normal(count) + 0.35 * _wander(rng, count, 10)
        taper = np.linspace(1, rng.uniform(0.2, 1), count)
        sheet.stroke(path, width * taper * np.exp(0.8 * swell), rng.uniform(0.7, 1))
        start, heading = rng.choice(path, 1), heading + rng.normal(0, 0.7)
        count, width = max(int(count * rng.uniform(0.3, 1)), 6), width * rng.uniform(0.4, 1)
    return rng.uniform(0, 0.7)


def _scuffs(sheet: Sheet, size: float) -> float:
    """Something rubbed across the surface, and left short, broken strokes in a few directions."""
    rng, centre = sheet.rng, sheet.anywhere()
    spread, directions = size * log_uniform(rng, 8, 70), rng.uniform(0, 7, rng.integers(1, 4))
    disorder, longest = log_uniform(rng, 0.04, 0.7), log_uniform(rng, 20, 150)
    # A hard rub leaves so many that they merge into a haze.
    for point in centre + spread * sheet.scatter(round(log_uniform(rng, 5, 200))):
        headings = rng.normal(rng.choice(directions), disorder) + rng.normal(0, 0.08, 6).cumsum()
        path = _through(point, headings, size * log_uniform(rng, 5, longest) / 6)
        widths = size * log_uniform(rng, 0.5, 3) * rng.uniform(0.4, 1.3, 6)
        sheet.stroke(path, widths, rng.uniform(0.3, 1))
    return rng.uniform(0.25, 1)


def _specks(sheet: Sheet, points: np.ndarray, least: float, most: float) -> None:
    """Of uneven shape. Small ones are the commonest."""
    rng, count = sheet.rng, len(points)
    radii = np.minimum(least * (1 + rng.pareto(rng.uniform(1.2, 2.6), (count, 1))), most)
    ring = np.exp(2j * np.pi * np.arange(7) / 7) * rng.lognormal(0, 0.3, (count, 7))
    ring = ring.real * rng.lognormal(0.25, 0.4, (count, 1)) + 0.8j * ring.imag
    outlines = points[:, None] + radii * ring * np.exp(1j * rng.uniform(0, 7, (count, 1)))
    opacities = rng.uniform(rng.uniform(0.15, 0.8), 1, count).tolist()
    for outline, opacity in zip(outlines, opacities, strict=True):
        sheet.patch(outline, opacity)


def _dust(sheet: Sheet, size: float) -> float:
    """Specks and tiny fibres all over the picture."""
    rng = sheet.rng
    count = 1 + round(sheet.side**2 * log_uniform(rng, 1e-4, 4e-3) / size**2)
    _specks(sheet, sheet.anywhere(count), size * log_uniform(rng, 0.35, 1.4), 5 * size)
    for point in sheet.anywhere(rng.binomial(min(count, 60), rng.uniform(0, 0.3))):
        headings = rng.uniform(0, 7) + rng.normal(0, 0.35, 5).cumsum()
        path = _through(point, headings, size * log_uniform(rng, 0.8, 4))
        sheet.stroke(path, size * log_uniform(rng, 0.5, 1.6), rng.uniform(0.25, 1))
    return rng.uniform(-0.3, 0.4)


def _grit(sheet: Sheet, size: float) -> float:
    """Clouds of specks, and flakes, where dirt stuck or the emulsion wore off."""
    rng, centre = sheet.rng, sheet.anywhere()
    for point in centre + 22 * size * sheet.scatter(int(rng.integers(1, 5))):
        cloud = sheet.scatter(round(log_uniform(rng, 20, 220)))
        cloud = (cloud.real + 1j * rng.uniform(0.25, 1) * cloud.imag) * 1j ** rng.uniform(0, 4)
        cloud *= size * log_uniform(rng, 4, 28) * rng.lognormal(0, 0.35, len(cloud))
        _specks(sheet, point + cloud, size * log_uniform(rng, 0.3, 0.9), 5 * size)
    return rng.uniform(0.1, 0.9)


def _tramlines(sheet: Sheet, size: float) -> float:
    """Grit in a camera or a projector scores the film along its length."""
    rng, along = (
        sheet.rng,
        1j ** int(sheet.rng.integers(2)) * np.exp(1j * sheet.rng.normal(0, 0.02)),
    )
    for point in sheet.anywhere(int(rng.integers(1, 4))):
        path = point + along * sheet.side * np.linspace(-1, 1, 40)
        widths = size * log_uniform(rng, 0.6, 2.2) * rng.uniform(0.6, 1.3, 40)
        sheet.stroke(path, widths, rng.uniform(0.4, 1))
    return rng.uniform(0.4, 0.9)
