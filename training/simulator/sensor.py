"""Noise, and what a camera does about it. Each kind is returned with an RMS of 1."""

import torch
from torch import Tensor
from torch.nn import functional as F

from training.simulator.dice import Dice
from training.simulator.filters import grey, smoothed, softened, unit
from unmar.operators.gamma import GAMMA


def noise(dice: Dice, image: Tensor) -> Tensor:
    """The noise of a sensor, of film, or of an idealised measurement."""
    kind, field = dice.uniform(0, 1), image
    field = dice.where(kind < 0.55, _processed, field)
    field = dice.where((kind >= 0.55) & (kind < 0.75), _grain, field)
    return unit(dice.where(kind >= 0.75, _white, field))


def grain(field: Tensor) -> Tensor:
    """The width of the Gaussian that would make white noise as smooth as this brightness's."""
    field = unit(grey(field))
    likeness = (field[..., 1:] * field[..., :-1]).mean((1, 2, 3), keepdim=True)
    return (likeness > 0.05) * 0.5 / (-likeness.clamp(1e-3, 0.93).log()).sqrt()


def sharpened(dice: Dice, image: Tensor) -> Tensor:
    """Unsharp masking, as cameras apply it."""
    detail = grey(image) - softened(grey(image), dice.uniform(0.6, 1.6))
    return image + dice.uniform(0.2, 1.3) * detail


def _white(dice: Dice, image: Tensor) -> Tensor:
    photons = (image.relu() + dice.log_uniform(0.005, 0.2)).sqrt()
    return dice.white_noise(3) * torch.where(dice.chance(0.25), photons, 1)


def _grain(dice: Dice, image: Tensor) -> Tensor:
    """Clumps of silver or dye. Noise that was resized or recoloured looks much the same."""
    size = dice.log_uniform(0.3, 1.6)
    silver = unit(smoothed(dice.white_noise(1), size))
    dye = unit(smoothed(dice.white_noise(3), size * dice.log_uniform(1, 3.5)))
    angle = dice.uniform(-0.15, 1.5).relu()
    return (angle.cos() * silver + angle.sin() * dye) * _by_tone(dice, image)


def _by_tone(dice: Dice, image: Tensor) -> Tensor:
    """Tone curves make noise stronger at some brightnesses than at others."""
    tone = 2 * grey(image) - 1
    return torch.exp(dice.uniform(-0.9, 0.4) * tone + dice.uniform(-0.8, 0.1) * tone**2)


def _demosaiced(dice: Dice, image: Tensor) -> Tensor:
    """Shot and read noise on a Bayer grid, after white balance, a colour matrix and gamma."""
    light = image.clamp(1e-6, 1) ** GAMMA
    balance = torch.cat([dice.uniform(1.2, 2.6), dice.uniform(1, 1), dice.uniform(1.2, 2.6)], 1)
    saturation = dice.uniform(1, 2.2)
    counts = grey(light).lerp(light, 1 / saturation) / balance
    rows, columns = (
        torch.arange(n, device=image.device) + int(dice.rng.integers(2)) for n in light.shape[2:]
    )
    sites = F.one_hot(rows[:, None] % 2 + columns % 2, 3).movedim(-1, 0).to(image)
    raw = sites * dice.white_noise(1) * (counts + dice.log_uniform(5e-4, 0.05)).sqrt() * balance
    tent = image.new_tensor([[1, 2, 1], [2, 4, 2], [1, 2, 1]]) / 4
    cross = image.new_tensor([[0, 1, 0], [1, 4, 1], [0, 1, 0]]) / 4
    green = F.conv2d(raw[:, 1:2], cross[None, None], padding=1)
    # Good methods interpolate the differences from green, and plain ones each colour alone.
    guide = green * dice.uniform(0, 2).clamp_max(1)
    others = (raw - sites * guide)[:, ::2]
    red, blue = (guide + F.conv2d(others, tent.expand(2, 1, 3, 3), padding=1, groups=2)).split(1, 1)
    field = torch.cat([red, green, blue], 1)
    field = grey(field).lerp(field, saturation)
    return field * (light + dice.log_uniform(0.004, 0.08)) ** (1 / GAMMA - 1)


def _processed(dice: Dice, image: Tensor) -> Tensor:
    """A sensor's noise after the camera's own denoising, which spares edges and leaves specks."""
    field = _demosaiced(dice, image) * _by_tone(dice, image).sqrt()
    brightness, colour = grey(field), field - grey(field)
    brightness = unit(smoothed(brightness, dice.uniform(-0.4, 1.3).relu()))
    brightness = brightness * brightness.abs().clamp(1e-3, 3) ** dice.uniform(-1, 0.6).relu()
    brightness = dice.sometimes(0.5, sharpened, brightness)
    edges = grey(image) - softened(grey(image), dice.uniform(1.5, 1.5))
    spared = softened((edges.abs() / dice.log_uniform(0.01, 0.06)).tanh(), dice.uniform(1, 2))
    brightness = unit(brightness * (1 + dice.uniform(-1.5, 2).relu() * spared))
    mottle = unit(smoothed(brightness, dice.uniform(2, 5))) * dice.uniform(-0.2, 0.35).relu()
    colour = unit(smoothed(colour, dice.uniform(-0.5, 4.5).relu()))
    return brightness + mottle + dice.log_uniform(0.25, 1.6) * colour
