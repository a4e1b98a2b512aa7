"""The prior's steps for JPEG. So small a network does better when it has only one job."""

import numpy as np
from torch import Tensor

from training import prior
from training.curriculum import Curriculum, Restoration
from training.loop import Run
from training.simulator import Dice, kernels, log_uniform
from unmar.damage import Blur
from unmar.methods.fast.observations import Quantised
from unmar.operators import Jpeg


def compressed(rng: np.random.Generator, truth: Tensor) -> Restoration:
    source = truth
    if rng.random() < 0.12:
        truth = Blur(kernels.kernel(rng, 21), boundary="reflexive")(truth)
        source = truth + rng.uniform(0, 0.008) * Dice(rng, truth).white_noise(truth.shape[1])
    quality = round(log_uniform(rng, 6, 90 if rng.random() < 0.5 else 50))
    jpeg = Jpeg(quality, truth.shape[-2:], "4:2:0" if rng.random() < 0.85 else "4:4:4")
    return Restoration(truth, Quantised(jpeg, jpeg(source)))


def train(run: Run) -> None:
    # A fourth level sees the 16 px blocks of colour.
    curriculum = Curriculum(run, compressed, prior.noisy, groups=5, restoring=5, crop=128)
    curriculum.train(steps=13_000, widths=(48, 96, 128, 128))
