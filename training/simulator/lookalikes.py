"""Thin and tiny things that belong to a scene, and so must not be taken for dust or scratches."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from training.simulator.dice import Dice, log_uniform
from training.simulator.drawings import Rng
from training.simulator.filters import grey, rms, smoothed, softened, unit
from training.simulator.wear import Sheet
from unmar.operators import Convolution, psf

_CIRCLE = np.exp(2j * np.pi * np.arange(20) / 20)
# Outlines are drawn one at a time, so the images of a large batch share this many.
_OUTLINES = 6


def furnished(dice: Dice, scenes: Tensor) -> Tensor:
    """With whiskers, wires, eyes, stars or the highlights of glossy things."""
    kinds = [_whiskers, _wires, _eyes, _stars, _crockery, _wet]
    chosen = dice.rng.choice(len(kinds), (len(scenes), 1), p=[0.24, 0.1, 0.08, 0.07, 0.36, 0.15])
    for index, kind in enumerate(kinds):
        scenes = dice.where(torch.from_numpy(chosen == index).to(scenes.device), kind, scenes)
    return scenes.clamp(0, 1)


def _covers(dice: Dice, draw: Callable[[Rng, int], Sequence[Sheet]]) -> tuple[Tensor, ...]:
    drawn = [draw(dice.rng, dice.like.shape[-1]) for _ in range(min(len(dice.like), _OUTLINES))]
    layers = zip(*drawn, strict=True)
    return tuple(dice.shared(np.stack([sheet.cover() for sheet in layer])) for layer in layers)


def _painted(dice: Dice, scene: Tensor, cover: Tensor, colour: Tensor) -> Tensor:
    cover = softened(cover, dice.uniform(0.2, 0.8))
    return scene.lerp(colour + dice.uniform(-0.06, 0.06, 3), cover)


def _whiskers(dice: Dice, scene: Tensor) -> Tensor:
    colour = torch.where(dice.chance(0.7), dice.uniform(0.65, 1), dice.uniform(0, 0.2))
    return _painted(dice, dice.sometimes(0.6, _furry, scene), _covers(dice, _fan)[0], colour)


def _fan(rng: Rng, side: int) -> list[Sheet]:
    """Smooth arcs that taper to a point. Grass and stray locks of hair are alike."""
    sheet, along = Sheet(rng, side), np.linspace(0, 1, 24)
    heading, length, droop = rng.uniform(0, 7), log_uniform(rng, 50, 260), rng.normal(0, 0.5)
    root = sheet.anywhere() - rng.uniform(0, 0.5) * length * np.exp(1j * heading)
    fan = rng.uniform(0.3, 0.9)
    for place in rng.uniform(-1, 1, rng.integers(4, 14)):
        headings = heading + fan * place + rng.normal(droop, 0.3) * along
        path = np.cumsum(length * rng.uniform(0.5, 1) / 24 * np.exp(1j * headings))
        start = root + 0.08 * length * (1j * place + rng.normal(0, 0.5)) * np.exp(1j * heading)
        sheet.stroke(start + path, rng.uniform(0.8, 2.8) * (1.1 - along), rng.uniform(0.5, 1))
    return [sheet]


def _furry(dice: Dice, scene: Tensor) -> Tensor:
    """Short hairs that lie one way, in the scene's own colours."""
    lie = psf.line(dice.rng.uniform(5, 15), dice.rng.uniform(0, 180))
    hairs = Convolution(lie, scene.shape[-2:])(dice.white_noise(1))
    hairs = unit(softened(hairs, dice.uniform(0.3, 1)))
    return softened(scene, dice.uniform(0.5, 3)) * (dice.uniform(0.04, 0.2) * hairs).exp()


def _wires(dice: Dice, scene: Tensor) -> Tensor:
    colour = torch.where(dice.chance(0.3), dice.uniform(0.6, 1), dice.uniform(0, 0.3))
    return _painted(dice, scene, _covers(dice, _rigging)[0], colour)


def _rigging(rng: Rng, side: int) -> list[Sheet]:
    """Even lines that are taut or sag, side by side or from one point."""
    sheet, along = Sheet(rng, side), np.linspace(-1.5, 1.5, 40)
    centre, heading, width = sheet.anywhere(), rng.uniform(0, 4), log_uniform(rng, 0.5, 2.6)
    sag, fan, pitch = rng.normal(0, 0.07), rng.choice([0.01, 0.15]), log_uniform(rng, 4, 40)
    for index in range(rng.integers(1, 7)):
        path = sheet.side * (along + 1j * sag * along**2) + 1j * pitch * (index + rng.random() / 2)
        sheet.stroke(centre + path * 1j ** rng.normal(heading, fan), width)
    return [sheet]


def _eyes(dice: Dice, scene: Tensor) -> Tensor:
    tones = (0.4, 0.85), (0.05, 0.35), (0, 0.1), (0.75, 1.1)
    for cover, tone in zip(_covers(dice, _pair_of_eyes), tones, strict=True):
        scene = _painted(dice, scene, cover, dice.uniform(*tone))
    return scene


def _pair_of_eyes(rng: Rng, side: int) -> list[Sheet]:
    """The whites, irises, pupils and lids, and glints. Without the white they are an animal's."""
    radius = log_uniform(rng, 2.5, 16)
    white, iris, pupil, glint = (Sheet(rng, side) for _ in range(4))
    first, tilt = white.anywhere(), 1j ** rng.uniform(0, 4)
    offset, gleam = 0.3 * radius * white.scatter(1), max(radius * rng.uniform(0.1, 0.3), 0.6)
    opening, is_human = rng.uniform(0.7, 1.1), rng.random() < 0.7
    for centre in first, first + rng.uniform(7, 11) * radius * tilt:
        almond = 2.2 * _CIRCLE.real + 1j * opening * _CIRCLE.imag * np.abs(_CIRCLE.imag) ** 0.4
        white.patch(centre + radius * tilt * almond, float(is_human))
        iris.patch(centre + radius * tilt * (_CIRCLE.real + 1j * opening * _CIRCLE.imag))
        pupil.patch(centre + radius * rng.uniform(0.35, 0.6) * _CIRCLE)
        pupil.stroke(centre + radius * tilt * almond[:11], 0.3 * radius, float(is_human))
        glint.patch(centre + offset + gleam * _CIRCLE * rng.lognormal(0, 0.15, len(_CIRCLE)))
    return [white, iris, pupil, glint]


def _stars(dice: Dice, scene: Tensor) -> Tensor:
    """Points of every brightness, all spread alike by the lens, in a night sky."""
    lit = dice.white_noise(1) > dice.uniform(2, 3.4)
    flux = lit * (dice.uniform(-2, 0.5) + dice.uniform(0.8, 1.5) * dice.white_noise(1)).exp()
    light = softened(flux * (1 + 0.15 * dice.white_noise(3)), dice.log_uniform(0.4, 1.6)).relu()
    sky = softened(scene, dice.log_uniform(1, 8)) * dice.uniform(0, 0.4)
    return sky + light ** dice.uniform(0.6, 1)


def _crockery(dice: Dice, scene: Tensor) -> Tensor:
    """Round things of glaze, glass or metal, with ridges. Their highlights follow the rims."""
    side = scene.shape[-1]
    taps = torch.arange(side, device=scene.device)
    places = taps[:, None] + 1j * taps
    for _ in range(3):
        radius, heading = dice.log_uniform(14, 2 * side), (1j * dice.uniform(0, 7)).exp()
        centre = torch.complex(dice.uniform(0, side), dice.uniform(0, side))
        point = (places - centre) * heading / radius + dice.uniform(0.3, 1)
        squash = dice.log_uniform(1, 5)
        outward = torch.complex(point.real * squash, point.imag)
        distance, normal = outward.abs(), outward.sgn() * heading.conj()
        depth = (1 - distance) * radius / squash.sqrt()
        # The surface falls away at the rim, and rises and falls inside it.
        ridges = (depth / dice.log_uniform(1.5, 14) + dice.uniform(0, 7)).sin()
        ridges = ridges * dice.uniform(-0.1, 0.9).relu() + dice.uniform(-0.6, 0.6) * distance
        slope = normal * (1.5 * (-depth.relu() / dice.log_uniform(2, 12)).exp() + ridges)
        colour = scene.mean((2, 3), True).lerp(dice.uniform(0, 1, 3), dice.uniform(0, 1))
        colour = colour * dice.uniform(0.1, 1.2) + dice.uniform(0, 0.3) * scene.flip(2, 3)
        shade = 1 + dice.uniform(0.1, 0.5) * (slope * (1j * dice.uniform(0, 7)).exp()).real
        scene = scene.lerp(_shining(dice, colour * shade, slope * (depth > 0)), depth.clamp(0, 1))
    return softened(scene, dice.uniform(0.3, 0.9))


def _wet(dice: Dice, scene: Tensor) -> Tensor:
    """The scene's own shapes, as a relief that catches the light."""
    height = softened(grey(scene), dice.log_uniform(1.5, 5))
    padded = F.pad(height, (0, 1, 0, 1), mode="replicate")
    slope = torch.complex(padded[..., 1:, :-1] - height, padded[..., :-1, 1:] - height)
    slope = slope * dice.uniform(0.2, 0.4) / (rms(slope.abs()) + 1e-3)
    return softened(_shining(dice, scene, slope), dice.uniform(0.3, 0.8))


def _shining(dice: Dice, surface: Tensor, slope: Tensor) -> Tensor:
    """With the reflections of two lamps, each seen where the complex `slope` faces it."""
    ripples = [unit(smoothed(dice.white_noise(1), dice.log_uniform(2, 8))) for _ in range(2)]
    slope = slope + torch.complex(*ripples) * dice.uniform(-0.06, 0.08).relu()
    for _ in range(2):
        # A lamp is put where some steep place reflects it.
        steep = dice.white_noise(1) + 8 * slope.abs().clamp_max(0.35)
        lamp = slope.flatten(2).gather(2, steep.flatten(2).argmax(2, True))[..., None]
        away = ((slope - lamp).abs() / (dice.log_uniform(0.1, 0.4) * lamp.abs() + 1e-3)).square()
        gleam = (-away).exp() * dice.log_uniform(0.6, 4) + 0.15 / (1 + away / 3)
        surface = surface.lerp(dice.uniform(0.88, 1.05, 3), gleam.clamp_max(1))
    return surface
