"""The diffusion prior.

It first learns to remove white noise. After a fifth of the steps, over half of each batch is the
`fast` method's own iterates on simulated damage, so it learns the errors that it will meet.
"""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from training.curriculum import Curriculum, Example, Restoration
from training.loop import Run
from training.simulator import Dice, kernels, log_uniform, marks, optics, sensor, storage
from unmar.damage import Blur, Damage, Missing, Shrinking, Stage
from unmar.methods.fast.camera import InLight
from unmar.methods.fast.observations import Linear
from unmar.operators import Chain, Operator, noise
from unmar.priors import Hint

SHARES = {
    "blur": 0.55,
    "lowres": 0.2,
    "missing": 0.11,
    "missing+lowres": 0.04,
    "blur+lowres": 0.07,
    "blur+missing": 0.03,
}
# Where `fast` works, where `ufodm` starts, and everything.
_NOISE_RANGES = (0.02, 0.6), (0.2, 5), (0.002, 20)


def noisy(rng: np.random.Generator, truth: Tensor) -> Example:
    """Ideal noise for diffusion or, so that a prior of one's own can do every job, a camera's."""
    grain, dice = None, Dice(rng, truth)
    if rng.random() < 0.7:
        sigma = log_uniform(rng, *_NOISE_RANGES[rng.integers(len(_NOISE_RANGES))])
        x = truth + sigma * dice.white_noise(truth.shape[1])
    else:
        sigma, grain = log_uniform(rng, 0.008, 0.25), 0.0
        field = _cameras(dice, truth)
        x, grain = noise.quantised(truth + sigma * field, 8), float(sensor.grain(field).mean())
    hint = Hint(torch.zeros_like(x), frozenset(), sigma, grain=grain)
    return Example(truth, x, sigma, hint, 0.1 * (sigma / np.hypot(sigma, 1)) ** 0.6)


def _cameras(dice: Dice, image: Tensor) -> Tensor:
    return sensor.noise(dice, image.expand(-1, 3, -1, -1))[:, : image.shape[1]]


def linear(
    rng: np.random.Generator,
    truth: Tensor,
    shares: Mapping[str, float] = SHARES,
    quick: float = 0.1,
) -> Restoration:
    kinds = frozenset(str(rng.choice(list(shares), p=list(shares.values()))).split("+"))
    stages: list[Stage] = []
    margin, estimated, dice, assumed = 0, False, Dice(rng, truth), []
    if "blur" in kinds:
        # A wide kernel would leave little of a crop inside an unknown border, so it wraps round.
        bordered, estimated = rng.random() < 0.3, rng.random() < 0.5
        kernel = kernels.kernel(rng, 2 * round(log_uniform(rng, 3, 9 if bordered else 28)) + 1)
        kernel = np.pad(kernel, [((max(kernel.shape) - n) // 2,) for n in kernel.shape])
        margin, boundary = (len(kernel) // 2, "unknown") if bordered else (0, "periodic")
        stages.append(Blur(kernel, boundary=boundary))
        assumed = [Blur(kernels.misjudged(rng, kernel), boundary=boundary)] * estimated
    if "lowres" in kinds:
        stages.append(Shrinking(rng.choice([2, 3, 4, 4, rng.uniform(1.3, 6)])))
    if "missing" in kinds:
        stages.append(Missing(~marks.known_pixels(rng, Damage(stages)(truth).shape[-2:])))
    damage, is_blur = Damage(stages), kinds == {"blur"}
    in_light = estimated and is_blur and rng.random() < 0.3
    clean = optics.of_light(dice, truth, damage) if in_light else damage(truth)

    quiet = "blur" not in kinds and rng.random() < 0.35
    std = 0.0 if quiet else log_uniform(rng, *[(0.002, 0.05), (0.008, 0.03)][rng.integers(2)])
    field = Dice(rng, clean).white_noise(clean.shape[1])
    if estimated and is_blur and rng.random() < 0.3:
        # What is left of a camera's noise is blotchy, and deblurring must not lift it into mottle.
        std, field = log_uniform(rng, 0.001, 0.008), _cameras(Dice(rng, clean), clean)
    y = noise.quantised(clean + std * field, 8)
    if is_blur and rng.random() < 0.15:
        y = storage.compressed(rng, y, dice.chance(1), 65, 98)[0]
        std = float(torch.std(y - clean))
    std = max(std, 0.002) * rng.uniform(0.9, 1.15)
    if estimated and is_blur:
        std = float(np.hypot(std, log_uniform(rng, 0.002, 0.01)))

    parts: list[Operator] = damage.updated(*assumed).operators(tuple(truth.shape[-2:]))
    model = InLight if in_light and rng.random() < 0.7 else Linear
    # In a chain, circular blur gets no quick start, and so stands in for an unknown border.
    is_bare = is_blur and (model is InLight or (rng.random() < 0.4 and quick < 1))
    operator = parts[0] if is_bare else Chain(*parts)
    is_quick = is_blur and rng.random() < quick
    restoration = Restoration(truth, model(operator, y, std, kinds, estimated, is_quick), margin)
    # The number of steps varies, so that it can be changed without training again.
    sigmas = restoration.sigmas
    count = max(len(sigmas) - int(rng.integers(3)), 2)
    restoration.sigmas = np.geomspace(sigmas[0], sigmas[-1], count).tolist()
    return restoration


def train(run: Run) -> None:
    Curriculum(run, linear, noisy, groups=12, restoring=8, crop=80).train(steps=42_000)
