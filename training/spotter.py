"""The network that finds dust, hairs, cracks and scratches.

The maps are learned on crops. The decision is then fitted on larger pictures, made from
photographs that the maps never saw, since only those show how often it raises a false alarm.
"""

from collections import deque
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from training.loop import Run, fit
from training.replay import Replay
from training.simulator import Dice, Mix, Scenes, lookalikes, shoot, split
from training.simulator.filters import rms
from training.simulator.prints import Scans, scan
from unmar.diagnosis.mask import has_few_tones
from unmar.diagnosis.spotter import CELL, Sighting, Spotter, summary
from unmar.operators import Mask

_SYNTHETIC, _LOOKALIKES = 0.12, 0.32
_MIX = Mix(0.15, 0.08, 0.08, 0.04, 0.1, (3, 24), turning=0, dust=0, noise=0.25, enlarged=0.04)
_MIX = replace(_MIX, resampled=0.01, jpeg=0.13, missing=0, later_noise=0.03)
_SIDES, _PIXELS = (64, 80, 96, 112, 144, 176), 90_000
# The sides of the pictures on which the decision is fitted, how many make a batch, and how many
# times they were shrunk. Shrinking leaves specks and broken lines.
_PICTURES = (160, 4, 1), (256, 4, 1), (256, 4, 1), (336, 3, 1), (432, 2, 1), (128, 5, 2)
# A pixel is marked if it changed by this much, and a cell if its RMS change is this much.
_VISIBLE, _PLAIN = 0.025, 0.015
_KEPT_FOR_DECISION = 8
# The share of users' pictures that are taken to have marks, and the RMS change that counts as any.
_USUAL_SHARE, _WORTH_FINDING = 1 / 20, 0.004


def examples(
    rng: np.random.Generator, scenes: Tensor, marked: float, layers: int = 4, scale: int = 1
) -> Scans:
    dice = Dice(rng, scenes)
    # Other colours make the few photographs harder to learn by heart.
    scenes = dice.sometimes(0.3, lambda _, x: x.roll(int(rng.integers(1, 3)), 1), scenes)
    scenes = dice.sometimes(_LOOKALIKES, lookalikes.furnished, scenes)
    image = shoot(rng, scenes, replace(_MIX, scale=scale, aliased=0.5)).image
    image = dice.sometimes(0.02, _with_filled_dropouts, image)
    return scan(rng, image, dice.chance(marked), layers)


def _with_filled_dropouts(dice: Dice, image: Tensor) -> Tensor:
    return Mask(dice.rng.random(image.shape[-2:]) > dice.rng.uniform(0.05, 0.85)).guess(image)


def _power(veil: Tensor) -> Tensor:
    return veil.square().mean(1, keepdim=True)


def _loss(seen: Sighting, veil: Tensor, is_first_look: Tensor) -> Tensor:
    marked = (_power(veil) > _VISIBLE**2).float()
    plain = (F.avg_pool2d(_power(veil), CELL) > _PLAIN**2).float()
    miss = (_power(seen.veil - veil) + 1e-5).sqrt()
    surprise = seen.error.log() + miss.detach() / seen.error
    whole = F.binary_cross_entropy_with_logits(
        seen.votes.flatten(1).logsumexp(1) - 2, plain.flatten(1).amax(1), is_first_look.float()
    )
    # The root keeps a few heavily marked crops from drowning the others.
    left = ((seen.expected - veil).square().mean((1, 2, 3)) + 1e-4).sqrt()
    return (
        F.binary_cross_entropy_with_logits(seen.log_odds, marked)
        + (marked * (8 * miss + 0.1 * (surprise + 3))).mean()
        + 1.5 * left.mean()
        + 0.15 * F.binary_cross_entropy_with_logits(seen.votes, plain)
        + 0.01 * whole
    )


def _false_pixels(seen: Sighting, veil: Tensor) -> Tensor:
    is_clear = F.max_pool2d(_power(veil), 5, 1, 2) < 0.1 * _VISIBLE**2
    return ((seen.log_odds > 0) & is_clear).sum((1, 2, 3))


def _learn_maps(network: Spotter, run: Run, scenes: Scenes, others: Scenes) -> None:
    rng = np.random.default_rng(0)
    held_out = [examples(rng, others.batch(rng, 4, 192), 0.6) for _ in range(run.count(20))]
    misleading = {side: deque[Tensor](maxlen=150 * run.batch_size(1)) for side in _SIDES}

    def make(rng: np.random.Generator) -> tuple[list[Tensor], Scans]:
        """Scenes that raised a false alarm come back. The new ones wait for their first test."""
        side = int(rng.choice(_SIDES))
        count, hard = round(run.batch_size(1) * _PIXELS / side**2), misleading[side]
        again = [hard[i].mT for i in rng.permutation(len(hard))[: rng.binomial(count, 0.2)]]
        crops = scenes.batch(rng, max(count - len(again), 1), side)
        return [crops], examples(rng, torch.stack([*crops, *again]), 0.66, 3)

    replay = Replay(make, run.device, 2)

    def loss(step: int, rng: np.random.Generator) -> Tensor:
        untested, (image, veil, tone) = replay.draw(rng)
        turns = int(rng.integers(4))
        image, veil = image.rot90(turns, (2, 3)), veil.rot90(turns, (2, 3))
        # Marks that were never there are not announced as often as those that are.
        told = Dice(rng, image).uniform(0, 1).flatten() < 0.2 + 0.3 * veil.flatten(1).any(1)
        seen = network(image, tone.where(told, torch.nan))
        if untested:
            crops = untested.pop()
            wrong = _false_pixels(seen, veil)[: len(crops)] > 12
            misleading[image.shape[-1]].extend(crop.clone() for crop in crops[wrong])
        return _loss(seen, veil, ~told)

    def score() -> str:
        gains, wrong = [], 0
        for image, veil, tone in held_out:
            seen = network(image, tone)
            gains.append((rms(veil) / rms(seen.expected - veil))[rms(veil) > _WORTH_FINDING])
            wrong += int(_false_pixels(seen, veil).sum())
        return f"held out gain {20 * torch.cat(gains).log10().mean():.2f} dB, {wrong} false pixels"

    fit(network, loss, score, run, run.length(16_000), rate=0.0022, tuning_rate=0.0004)


@torch.no_grad()
def _cases(network: Spotter, scenes: Scenes, batches: int, seed: int) -> tuple[Tensor, Tensor]:
    """The summaries of whole pictures, and which have marks.

    Those with only a trace are left out, as are those with too few tones to be examined.
    """
    summaries, changes = [], []
    for index in range(batches):
        rng = np.random.default_rng([seed, index, 1])
        side, count, scale = _PICTURES[index % len(_PICTURES)]
        crops = scenes.batch(rng, count, side * scale)
        image, veil, tone = examples(rng, crops, 0.35, side // 56, scale)
        examined = [not has_few_tones(one) for one in image.cpu().numpy()]
        summaries.append(summary([network(image, torch.full_like(tone, torch.nan))])[examined])
        changes.append(rms(veil).flatten()[examined])
    change = torch.cat(changes)
    clear = (change < 1e-6) | (change > _WORTH_FINDING)
    return torch.cat(summaries)[clear], (change > _WORTH_FINDING)[clear].float()


def _learn_decision(network: Spotter, run: Run, scenes: Scenes) -> None:
    features, truth = _cases(network, scenes, run.count(480), run.seed)
    share, layer = (truth.sum() + 1) / (len(truth) + 2), network.decision
    weight = torch.where(truth > 0, _USUAL_SHARE / share, (1 - _USUAL_SHARE) / (1 - share))
    optimiser = torch.optim.LBFGS(layer.parameters(), max_iter=300, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        misfit = F.binary_cross_entropy_with_logits(
            layer(features)[:, 0], truth, weight, reduction="sum"
        )
        (
            total := misfit + layer.weight.square().sum() + 0.01 * layer.bias.square().sum()
        ).backward()
        return total

    optimiser.step(loss)
    found = layer(features)[:, 0] > 0
    hits, false_alarms = (int(found[truth == kind].sum()) for kind in (1, 0))
    print(
        f"{run.name}: found {hits} of {int(truth.sum())} marked pictures, "
        f"and {false_alarms} of {int((1 - truth).sum())} others"
    )


def train(run: Run) -> None:
    seen, unseen = split(run.photographs)
    others = run.scenes_of([*unseen, *seen[1::_KEPT_FOR_DECISION]], _SYNTHETIC)
    paths = [path for index, path in enumerate(seen) if index % _KEPT_FOR_DECISION != 1]
    network = Spotter().to(run.device)
    _learn_maps(network, run, run.scenes_of(paths, _SYNTHETIC), others)
    _learn_decision(network, run, others)
    run.save(network)
