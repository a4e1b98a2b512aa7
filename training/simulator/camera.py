"""From scenes to damaged files, in the order in which damage happens."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from training.simulator import marks, optics, sensor, storage
from training.simulator.dice import Dice, log_uniform
from training.simulator.filters import grey, rms, unit
from training.simulator.kernels import kernel, sweep
from unmar.blind.pyramid import squared
from unmar.operators import Convolution, psf

# A kernel counts as blur from this standard deviation, in pixels, along its longest axis.
_LEAST_SPREAD = 0.95


@dataclass(frozen=True)
class Mix:
    """How often each thing happens. `scale` is how many times smaller than its scene a file is.

    Blur is `uneven` if a subject moved otherwise than the rest, or was followed and is sharp.
    """

    soft: float = 0.3
    close_up: float = 0.16
    shallow_focus: float = 0.12
    night: float = 0.11
    blur: float = 0.4
    radii: tuple[float, float] = (3, 48)
    turning: float = 0.14
    light: float = 0.5
    scale: int = 1
    aliased: float = 0.3
    dust: float = 0.02
    noise: float = 0.68
    levels: tuple[float, float] = (0.002, 0.2)
    enlarged: float = 0.07
    resampled: float = 0.06
    jpeg: float = 0.45
    lowest_quality: int = 5
    missing: float = 0.14
    later_noise: float = 0.1
    sweeps: float = 0.08
    rolls: tuple[float, float] = (0.1, 2)
    uneven: float = 0


@dataclass(frozen=True)
class Shots:
    """A batch of files with all that is known about them. Labels are (count, 1, 1, 1).

    `quiet` is the file without noise, compression and lost pixels. `noise` is the part of the
    noise that compression left in it, and `quality` is that of its heaviest compression.
    """

    truth: Tensor
    quiet: Tensor
    image: Tensor
    noise: Tensor
    is_grey: Tensor
    kernels: Tensor
    blurred: Tensor
    aliased: Tensor
    enlarged: Tensor
    quality: Tensor
    jpeg_error: Tensor
    known: Tensor


def shoot(rng: np.random.Generator, scenes: Tensor, mix: Mix) -> Shots:
    dice = Dice(rng, scenes)
    is_grey = dice.chance(0.15) | (rms(scenes - grey(scenes)) < 1e-4)
    scenes, close = _staged(dice, scenes, mix)
    scenes = torch.where(is_grey, grey(scenes), scenes)
    truth = scenes.clamp(0, 1)

    # Short blur would be lost in a close-up's softness.
    shaken = dice.chance(mix.blur) & (~close | dice.chance(0.4))
    kernels = _kernels(rng, shaken, mix, min(scenes.shape[-2:])).to(scenes)
    quiet = _blurred(dice, scenes, kernels, shaken, mix)
    if mix.uneven:
        others = _kernels(rng, shaken & dice.chance(0.7), mix, min(scenes.shape[-2:])).to(scenes)
        moved = _blurred(dice, scenes, others, shaken, mix)
        quiet = quiet.lerp(moved, optics.subject(dice) * dice.chance(mix.uneven))
    # Blur that hardly changes a picture, such as one of the sky, is not damage.
    blurred = rms(quiet - truth) > 0.002 + 0.04 * rms(truth - truth.mean((2, 3), True))
    aliased = dice.chance(mix.aliased * (mix.scale > 1)) & ~shaken
    if mix.scale > 1:
        quiet = storage.shrunk(quiet, mix.scale, aliased, rng).clamp(0, 1)

    dice = Dice(rng, quiet)
    quiet = dice.where(shaken & dice.chance(0.3), sensor.sharpened, quiet).clamp(0, 1)
    quiet = dice.sometimes(mix.dust, marks.dusty, quiet)
    noisy = dice.chance(mix.noise) | (close & (mix.noise > 0))
    usual = dice.log_uniform(max(mix.levels[0], 0.004), min(mix.levels[1], 0.04))
    usual = torch.where(close & dice.chance(0.4), usual / 2, usual)
    level = torch.where(
        dice.chance(0.7) | (shaken & dice.chance(0.7)), usual, dice.log_uniform(*mix.levels)
    )
    added = noisy * level * _in_kind(dice.where(noisy, sensor.noise, quiet), is_grey)
    image, enlarged = (quiet + added).clamp(0, 1), dice.chance(mix.enlarged) & ~close
    enlarged &= ~shaken | dice.chance(0.25)
    if enlarged.any():
        some, quiet = enlarged.flatten(), quiet.clone()
        quiet[some], image[some] = storage.enlarged(rng, quiet[some], added[some])
    added = image - quiet

    image = dice.where(dice.chance(mix.resampled) & ~enlarged, storage.resampled, image)
    saved = dice.chance(mix.jpeg)
    # Photographs that are shaken are seldom also squeezed to the utmost.
    gently = shaken & dice.chance(0.7)
    image, quality, error = storage.compressed(rng, image, saved & ~gently, mix.lowest_quality, 98)
    image, gentle, slight = storage.compressed(rng, image, saved & gently, 65, 98)
    quality, error = torch.minimum(quality, gentle), error + slight
    image, second, _ = storage.compressed(rng, image, saved & dice.chance(0.15), 80, 98)
    kept = ((image - quiet) * added).mean((1, 2, 3), keepdim=True).relu().sqrt()
    added = added * (kept / rms(added)).clamp_max(1)

    lost, shape = dice.chance(mix.missing), image.shape[-2:]
    # Prints get scratched, and drawings on a screen do not.
    is_drawing = (truth.diff().abs() < 1e-4).float().mean((1, 2, 3)) > 0.6
    masks = [
        marks.known_pixels(rng, shape, only_dropped) if one else np.ones(shape, bool)
        for one, only_dropped in zip(lost.flatten().tolist(), is_drawing.tolist(), strict=True)
    ]
    known = torch.from_numpy(np.stack(masks))[:, None].to(image.device)
    image = torch.where(known, image, marks.fill_colours(dice))
    late = dice.chance(mix.later_noise) | (lost & ~noisy & dice.chance(3 * mix.later_noise))
    later = dice.where(late, lambda d, _: d.log_uniform(0.004, 0.04) * d.white_noise(3), 0 * image)
    later = _in_kind(later, is_grey, keep_level=False)
    image = (255 * (image + later)).round().clamp(0, 255) / 255
    labels = blurred, aliased, enlarged, torch.minimum(quality, second), error
    return Shots(truth, quiet, image, added + later, is_grey, kernels, *labels, known)


def _staged(dice: Dice, scenes: Tensor, mix: Mix) -> tuple[Tensor, Tensor]:
    """The scenes as a good camera would record them, and which are seen close up."""
    close = dice.chance(mix.close_up * (mix.scale == 1))
    scenes = dice.sometimes(0.3, optics.exposed, scenes)
    scenes = dice.where(close, optics.close_up, scenes)
    shallow = dice.chance(mix.shallow_focus) | (close & dice.chance(0.25))
    scenes = dice.where(shallow, optics.shallow_focus, scenes)
    scenes = dice.where(dice.chance(mix.soft) & ~close, optics.through_lens, scenes)
    scenes = dice.where(dice.chance(0.12) | (close & dice.chance(0.6)), sensor.sharpened, scenes)
    return dice.sometimes(mix.night, optics.at_night, scenes.clamp(0, 1)), close


def _kernels(rng: np.random.Generator, shaken: Tensor, mix: Mix, side: int) -> Tensor:
    def visible() -> np.ndarray:
        least = max(mix.radii[0], 2.5 * mix.scale)
        most = max(min(mix.radii[1], side / 5), least + 1)
        while True:
            size = 2 * round(log_uniform(rng, least, most)) + 1
            found = sweep(rng, size) if rng.random() < mix.sweeps else kernel(rng, size, True)
            if psf.spread(found)[0] >= _LEAST_SPREAD * max(0.7 * mix.scale, 1):
                return found

    drawn = [visible() if one else np.ones((1, 1)) for one in shaken.flatten().tolist()]
    return squared(drawn, max(max(each.shape) for each in drawn))


def _blurred(dice: Dice, scenes: Tensor, kernels: Tensor, shaken: Tensor, mix: Mix) -> Tensor:
    result, turns = scenes.clamp(0, 1), dice.chance(mix.turning)
    in_light = dice.chance(mix.light) | (scenes.amax((1, 2, 3), keepdim=True) > 1)
    for is_turning, is_light in (False, False), (False, True), (True, False), (True, True):
        if (some := (shaken & (turns == is_turning) & (in_light == is_light)).flatten()).any():
            part = Dice(dice.rng, scenes[some])
            plain = Convolution(kernels[some], scenes.shape[-2:])
            turned = partial(optics.turning, part, kernels=kernels[some], rolls=mix.rolls)
            blur = turned if is_turning else plain
            result[some] = optics.of_light(part, part.like, blur) if is_light else blur(part.like)
    return result


def _in_kind(field: Tensor, is_grey: Tensor, keep_level: bool = True) -> Tensor:
    """Grey pictures have grey noise."""
    return torch.where(is_grey, unit(grey(field)) if keep_level else field[:, :1], field)
