"""The network that looks at an image and says what seems to have happened to it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from training.loop import Run, fit
from training.replay import Replay
from training.simulator import Mix, Scenes, Shots, sensor, shoot
from training.simulator.filters import grey, rms
from unmar.diagnosis.inspector import NOISE_OFFSET, USUAL_NOISE, Inspector
from unmar.diagnosis.jpeg import WORST_HARMLESS_QUALITY
from unmar.operators import Mask

SYNTHETIC = 0.3
# (the side of a file, how many times it was shrunk, how often).
_SIZES = [
    (64, 4, 0.08),
    (96, 2, 0.04),
    (64, 1, 0.02),
    (96, 1, 0.06),
    (128, 1, 0.14),
    (160, 1, 0.14),
]
_SIZES += [(208, 1, 0.16), (256, 1, 0.14), (304, 1, 0.1), (432, 1, 0.12)]
_PIXELS = 190_000
_WEIGHTS = 3, 0.4, 0.4, 0.5, 0.3, 3, 1


def draw(rng: np.random.Generator, scenes: Scenes, pixels: int) -> Shots:
    """A batch of about so many pixels, of one size."""
    side, scale, _ = _SIZES[rng.choice(len(_SIZES), p=[share for *_, share in _SIZES])]
    mix = Mix(scale=scale)
    if scale > 1:
        mix = replace(mix, enlarged=0, blur=0.45, later_noise=0.25, noise=0.5, jpeg=0.25)
    count = max(round(pixels / side**2 / scale), 1)
    return shoot(rng, scenes.batch(rng, count, side * scale), mix)


def labels(shots: Shots) -> Tensor:
    """(count, 7), in the order of `Impression`."""
    lost = ~shots.known.flatten(1).all(1)
    level = _level(rms(shots.noise))
    is_jpeg = shots.quality < WORST_HARMLESS_QUALITY
    columns = (
        shots.blurred,
        is_jpeg,
        shots.enlarged,
        lost,
        shots.aliased,
        level,
        sensor.grain(shots.noise),
    )
    return torch.stack([column.flatten().float() for column in columns], 1)


class Batch(NamedTuple):
    """`filled` is the share of each image that was filled in. `maps` holds the square of the
    noise, and which pixels are lost."""

    images: Tensor
    filled: Tensor
    labels: Tensor
    maps: Tensor

    def turned(self) -> Batch:
        """Another look at the same files, for less than it costs to make new ones."""
        return self._replace(images=self.images.flip(1, 2).mT, maps=self.maps.flip(2).mT)


def examples(rng: np.random.Generator, scenes: Scenes, pixels: int) -> Batch:
    shots = draw(rng, scenes, pixels)
    images, truth, lost = shots.image, labels(shots), ~shots.known
    filled = torch.zeros_like(truth[:, 0])
    for index in truth[:, 3].nonzero()[:, 0].tolist():
        if rng.random() < 0.5:
            images[index] = Mask(shots.known[index, 0]).guess(images[index])
            filled[index], truth[index, 3], lost[index] = lost[index].float().mean(), 0, False
    return Batch(images, filled, truth, torch.cat([grey(shots.noise.square()), lost], 1))


def losses(said: Tensor, truth: Tensor) -> Tensor:
    """(..., 7). Faint noise has no grain to speak of."""
    kinds = F.binary_cross_entropy_with_logits(said[..., :5], truth[..., :5], reduction="none")
    noise = F.smooth_l1_loss(said[..., 5:], truth[..., 5:], reduction="none", beta=0.1)
    return torch.cat([kinds, noise[..., :1], noise[..., 1:] * (truth[..., 5:6] > -0.6)], -1)


def _loss(network: Inspector, batch: Batch) -> Tensor:
    whole, places = network(batch.images, batch.filled)
    total = losses(whole, batch.labels).mean(0)
    for said in places:
        power, lost = F.adaptive_avg_pool2d(batch.maps, (*said.shape[1:3],)).unbind(1)
        truth = batch.labels[:, None, None].expand_as(said).clone()
        truth[..., 3], truth[..., 5] = lost > 0, _level(power.sqrt())
        total = total + losses(said, truth).mean((0, 1, 2)) / len(places)
    return total @ total.new_tensor(_WEIGHTS)


def _level(std: Tensor) -> Tensor:
    return ((std + NOISE_OFFSET) / USUAL_NOISE).log()


def train(run: Run) -> None:
    network, scenes = Inspector().to(run.device), run.scenes(SYNTHETIC)
    rng = np.random.default_rng(0)
    held_out = [examples(rng, run.scenes(SYNTHETIC, True), _PIXELS) for _ in range(run.count(60))]

    pixels = run.batch_size(1) * _PIXELS
    replay = Replay(lambda rng: examples(rng, scenes, pixels), run.device, 2)

    def loss(step: int, rng: np.random.Generator) -> Tensor:
        # Two batches, so that a step has two sizes.
        return (_loss(network, replay.draw(rng)) + _loss(network, replay.draw(rng).turned())) / 2

    def score() -> str:
        each = torch.cat([losses(network(x.images, x.filled)[0], x.labels) for x in held_out])
        return "held out " + " ".join(f"{value:.3f}" for value in each.mean(0))

    fit(network, loss, score, run, run.length(12_000), rate=0.003, tuning_rate=0.0012)
    run.save(network)
