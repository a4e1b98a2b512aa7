"""Thin and tiny things that belong to a scene, and so must not be taken for dust or scratches."""

import numpy as np
import torch
from torch import Tensor

from training.simulator.dice import Dice, log_uniform
from training.simulator.filters import softened, unit
from training.simulator.wear import Sheet
from unmar.operators import Convolution, psf

_CIRCLE = np.exp(2j * np.pi * np.arange(20) / 20)


def furnished(dice: Dice, scenes: Tensor) -> Tensor:
    """With whiskers, wires, eyes or stars."""
    rng, kinds, results = dice.rng, [_whiskers, _whiskers, _wires, _eyes, _stars], []
    for scene in scenes.split(1):
        results.append(kinds[rng.integers(len(kinds))](Dice(rng, scene), scene))
    return torch.cat(results).clamp(0, 1)


def _painted(dice: Dice, scene: Tensor, sheet: Sheet, colour: Tensor) -> Tensor:
    cover = softened(scene.new_tensor(sheet.cover())[None, None], dice.uniform(0.2, 0.8))
    return scene.lerp(colour + dice.uniform(-0.06, 0.06, 3), cover)


def _whiskers(dice: Dice, scene: Tensor) -> Tensor:
    """A fan of smooth arcs that taper to a point. Grass and stray locks of hair are alike."""
    rng, sheet, along = dice.rng, Sheet(dice.rng, scene.shape[-1]), np.linspace(0, 1, 24)
    heading, length, droop = rng.uniform(0, 7), log_uniform(rng, 50, 260), rng.normal(0, 0.5)
    root = sheet.anywhere() - rng.uniform(0, 0.5) * length * np.exp(1j * heading)
    fan = rng.uniform(0.3, 0.9)
    for place in rng.uniform(-1, 1, rng.integers(4, 14)):
        headings = heading + fan * place + rng.normal(droop, 0.3) * along
        path = np.cumsum(length * rng.uniform(0.5, 1) / 24 * np.exp(1j * headings))
        start = root + 0.08 * length * (1j * place + rng.normal(0, 0.5)) * np.exp(1j * heading)
        sheet.stroke(start + path, rng.uniform(0.8, 2.8) * (1.1 - along), rng.uniform(0.5, 1))
    colour = torch.where(dice.chance(0.7), dice.uniform(0.65, 1), dice.uniform(0, 0.2))
    return _painted(dice, _furry(dice, scene) if rng.random() < 0.6 else scene, sheet, colour)


def _furry(dice: Dice, scene: Tensor) -> Tensor:
    """Short hairs that lie one way, in the scene's own colours."""
    lie = psf.line(dice.rng.uniform(5, 15), dice.rng.uniform(0, 180))
    hairs = Convolution(lie, scene.shape[-2:])(dice.white_noise(1))
    hairs = unit(softened(hairs, dice.uniform(0.3, 1)))
    return softened(scene, dice.uniform(0.5, 3)) * (dice.uniform(0.04, 0.2) * hairs).exp()


def _wires(dice: Dice, scene: Tensor) -> Tensor:
    """Even lines that are taut or sag, side by side or from one point, as rigging and spokes."""
    rng, sheet, along = dice.rng, Sheet(dice.rng, scene.shape[-1]), np.linspace(-1.5, 1.5, 40)
    centre, heading, width = sheet.anywhere(), rng.uniform(0, 4), log_uniform(rng, 0.5, 2.6)
    sag, fan, pitch = rng.normal(0, 0.07), rng.choice([0.01, 0.15]), log_uniform(rng, 4, 40)
    for index in range(rng.integers(1, 7)):
        path = sheet.side * (along + 1j * sag * along**2) + 1j * pitch * (index + rng.random() / 2)
        sheet.stroke(centre + path * 1j ** rng.normal(heading, fan), width)
    colour = torch.where(dice.chance(0.3), dice.uniform(0.6, 1), dice.uniform(0, 0.3))
    return _painted(dice, scene, sheet, colour)


def _eyes(dice: Dice, scene: Tensor) -> Tensor:
    """A white, a lid, an iris and a pupil, with a glint. Without the white it is an animal's."""
    rng, radius = dice.rng, log_uniform(dice.rng, 2.5, 16)
    white, iris, pupil, glint = (Sheet(rng, scene.shape[-1]) for _ in range(4))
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
    scene = _painted(dice, scene, white, dice.uniform(0.4, 0.85))
    scene = _painted(dice, scene, iris, dice.uniform(0.05, 0.35))
    scene = _painted(dice, scene, pupil, dice.uniform(0, 0.1))
    return _painted(dice, scene, glint, dice.uniform(0.75, 1.1))


def _stars(dice: Dice, scene: Tensor) -> Tensor:
    """Points of every brightness, all spread alike by the lens, in a night sky."""
    lit = dice.white_noise(1) > dice.uniform(2, 3.4)
    flux = lit * (dice.uniform(-2, 0.5) + dice.uniform(0.8, 1.5) * dice.white_noise(1)).exp()
    light = softened(flux * (1 + 0.15 * dice.white_noise(3)), dice.log_uniform(0.4, 1.6)).relu()
    sky = softened(scene, dice.log_uniform(1, 8)) * dice.uniform(0, 0.4)
    return sky + light ** dice.uniform(0.6, 1)
