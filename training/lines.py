"""The network that says how likely each straight motion is in a patch."""

import numpy as np
import torch
from torch import Tensor

from training.loop import Run, fit
from training.replay import Replay
from training.simulator import Mix, Scenes, shoot
from training.simulator.filters import grey
from unmar.blind.lines import LONGEST, PATCH, LineNetwork

_MIX = Mix(
    close_up=0.03,
    shallow_focus=0.04,
    night=0.04,
    blur=0.92,
    radii=(3, 13),
    sweeps=0.7,
    turning=0,
    dust=0,
    noise=0.85,
    levels=(0.002, 0.02),
    enlarged=0,
    lowest_quality=70,
    missing=0,
)
_MARGIN = 12


def examples(rng: np.random.Generator, scenes: Scenes, count: int) -> tuple[Tensor, Tensor]:
    """Grey files, and for each a blob of probability about the line that its kernel is nearest."""
    shots = shoot(rng, scenes.batch(rng, count, PATCH + 2 * _MARGIN), _MIX)
    size, device = shots.kernels.shape[-1], shots.kernels.device
    taps, lags = (torch.arange(-n, n + 1.0, device=device) for n in (size // 2, LONGEST))
    # As a complex number, the mean square of the taps holds the kernel's direction and length.
    squares = (shots.kernels * (taps[:, None] + 1j * taps) ** 2).sum((2, 3), keepdim=True)
    line, lags = (12 * squares).sqrt(), lags[:, None] + 1j * lags
    distance = torch.minimum((lags - line).abs(), (lags + line).abs()) / (0.7 + 0.04 * line.abs())
    return grey(shots.image), (-(distance**2) / 2).flatten(1).softmax(1).view_as(distance)


def _surprise(
    network: LineNetwork, rng: np.random.Generator, files: Tensor, truth: Tensor
) -> Tensor:
    top, left = rng.integers(4, 2 * _MARGIN - 3, size=2)
    turns, is_flipped = int(rng.integers(4)), rng.random() < 0.5
    patches, truth = (
        (x.mT if is_flipped else x).rot90(turns, (2, 3))
        for x in (files[..., top : top + PATCH, left : left + PATCH], truth)
    )
    return -(truth * network(patches)).sum((1, 2, 3)).mean()


@torch.no_grad()
def settle_prior(network: LineNetwork, scenes: Scenes, count: int) -> None:
    rng, inside = np.random.default_rng(1), slice(_MARGIN, -_MARGIN)
    files = (examples(rng, scenes, 32)[0] for _ in range(-(-count // 32)))
    mean = torch.cat([network(x[..., inside, inside]).exp() for x in files]).mean((0, 1))
    mean = mean + mean.flip(0)
    network.usual = ((mean + mean.T) / 4).log()


def train(run: Run) -> None:
    network, scenes = LineNetwork().to(run.device), run.scenes(0.15, pages=True)
    held_out = examples(np.random.default_rng(0), run.scenes(0, held_out=True), run.count(200))
    replay = Replay(lambda rng: examples(rng, scenes, run.batch_size(32)), run.device, 3, 200)

    def loss(step: int, rng: np.random.Generator) -> Tensor:
        return _surprise(network, rng, *replay.draw(rng))

    def score() -> str:
        return f"held out {_surprise(network, np.random.default_rng(0), *held_out):.3f}"

    fit(network, loss, score, run, run.length(6000), rate=0.006)
    settle_prior(network, scenes, run.count(2000))
    run.save(network)
