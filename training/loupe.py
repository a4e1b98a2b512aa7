"""The network that tells blur from a lens's softness.

Its pictures are small, so that it meets many more kernels in its time than the inspector does.
"""

from collections import deque
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from training.judge import LONG, SHAKEN, SOFT
from training.loop import Run, fit
from training.simulator import Mix, Scenes, shoot
from unmar.diagnosis.loupe import Loupe, patches

_MIXES = [
    (0.45, SOFT),
    (0.1, Mix(missing=0, enlarged=0, dust=0)),
    (0.42, replace(SHAKEN, turning=0.06, levels=(0.004, 0.045))),
    (0.03, replace(LONG, turning=0)),
]
_SIDES, _PATCHES, _POOL = (112, 128, 160), 3, 125


def examples(rng: np.random.Generator, scenes: Scenes, count: int) -> tuple[Tensor, Tensor]:
    """The patches of each picture, and its labels: whether it is blurred, and then how."""
    _, mix = _MIXES[rng.choice(len(_MIXES), p=[share for share, _ in _MIXES])]
    shots = shoot(rng, scenes.batch(rng, count, int(rng.choice(_SIDES))), mix)
    blurred = shots.blurred.flatten(1).float()
    return patches(shots.image, _PATCHES), torch.cat([blurred, _shape(shots.kernels)], 1)


def _shape(kernels: Tensor) -> Tensor:
    """(count, 4): the log size, the stretch down and along a diagonal, and the log area."""
    columns = torch.arange(kernels.shape[-1], device=kernels.device) - kernels.shape[-1] // 2
    rows = columns[:, None]

    def mean(values: Tensor) -> Tensor:
        return (kernels * values).sum((1, 2, 3))

    down, across, slant = (
        mean(a * b) - mean(a) * mean(b)
        for a, b in ((rows, rows), (columns, columns), (rows, columns))
    )
    size = down + across + 1
    stretch = (down - across) / size, 2 * slant / size
    return torch.stack([size.log() / 2, *stretch, -mean(kernels).log() / 4], 1)


def _turned(rng: np.random.Generator, x: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    is_transposed, *flips = rng.random(3) < 0.5
    axes = [axis for axis, flip in zip((2, 3), flips, strict=True) if flip]
    signs = labels.new_tensor([1, 1, 1 - 2 * is_transposed, (-1) ** len(axes), 1])
    return (x.mT if is_transposed else x).flip(axes), labels * signs


def _loss(said: Tensor, labels: Tensor) -> Tensor:
    blurred = labels[..., 0]
    shape = F.smooth_l1_loss(said[..., 1:], labels[..., 1:], reduction="none", beta=0.2).sum(-1)
    return (
        F.binary_cross_entropy_with_logits(said[..., 0], blurred) + 0.7 * (blurred * shape).mean()
    )


def train(run: Run) -> None:
    network, scenes, count = Loupe().to(run.device), run.scenes(0.15), run.batch_size(24)
    rng, pool = np.random.default_rng(0), deque[tuple[Tensor, ...]](maxlen=_POOL * count)
    held_out = [examples(rng, run.scenes(0.1, held_out=True), 4) for _ in range(run.count(200))]

    def loss(step: int, rng: np.random.Generator) -> Tensor:
        # Each picture serves about three times, and a batch mixes the kinds.
        if step % 5 < 3 or not pool:
            pool.extend(zip(*examples(rng, scenes, -(-count // 2)), strict=True))
        drawn = zip(*(pool[index] for index in rng.integers(len(pool), size=count)), strict=True)
        x, labels = _turned(rng, *map(torch.stack, drawn))
        together, alone = network(x)
        return _loss(together, labels) + _loss(alone, labels[:, None].expand_as(alone))

    def score() -> str:
        errors = [network(x)[0][:, 0].sigmoid() - labels[:, 0] for x, labels in held_out]
        return f"held out Brier {torch.cat(errors).square().mean():.3f}"

    fit(network, loss, score, run, run.length(12_000), rate=0.006)
    run.save(network)
