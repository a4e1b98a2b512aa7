"""The network that removes a camera's noise, with whatever compression has made of it.

It is told the noise's level and grain only roughly, as the inspector will tell them.
"""

import numpy as np
import torch
from torch import Tensor

from training import denoisers
from training.denoisers import Inputs
from training.loop import Run, fit
from training.replay import Replay
from training.simulator import Mix, Scenes, sensor, shoot
from training.simulator.filters import rms
from unmar.priors import Hint
from unmar.priors.builtin import describe
from unmar.priors.network import Denoiser

MIX = Mix(
    close_up=0.25,
    blur=0.2,
    turning=0,
    noise=0.97,
    levels=(0.003, 0.25),
    enlarged=0,
    jpeg=0.55,
    lowest_quality=35,
    missing=0,
    later_noise=0.01,
)
# An error this small counts for little, however small the input's was.
_NEGLIGIBLE = 0.008


def examples(
    rng: np.random.Generator, scenes: Scenes, count: int, side: int
) -> tuple[Inputs, Tensor]:
    """Noisy files, and the same without noise."""
    shots = shoot(rng, scenes.batch(rng, count, side), MIX)
    labels = (
        x.flatten().tolist()
        for x in (rms(shots.noise), sensor.grain(shots.noise), shots.jpeg_error)
    )
    sigmas, hints, none = [], [], torch.zeros(1, 1, 1, 1)
    for level, grain, jpeg_error in zip(*labels, strict=True):
        sigmas.append(max(level * rng.lognormal(0, 0.25), 0.003))
        # Light compression is known of only while the picture is still in its JPEG file.
        is_known = jpeg_error > 0 and (jpeg_error > 0.02 or rng.random() < 0.6)
        grain = max(grain + rng.normal(0, 0.15), 0)
        hints.append(Hint.of_camera(none, grain, jpeg_error * is_known))
    x, greys = shots.image, shots.is_grey.flatten().tolist()
    context = x.new_tensor([describe(*each) for each in zip(hints, greys, strict=True)])
    return Inputs(x, x.new_tensor(sigmas), 0 * x, context, shots.is_grey), shots.quiet


def errors(network: Denoiser, inputs: Inputs, quiet: Tensor) -> tuple[Tensor, Tensor]:
    """The RMS error of each file, before and after."""
    return rms(inputs.x - quiet), rms(inputs.denoised(network) - quiet)


def train(run: Run) -> None:
    shape = denoisers.shape(run)
    network, scenes = Denoiser(**shape).to(run.device), run.scenes(0.12)
    count, side = run.batch_size(10), run.crop or 80
    replay = Replay(lambda rng: examples(rng, scenes, count, side), run.device, 2, 200)
    held_out = examples(np.random.default_rng(0), run.scenes(0, held_out=True), 64, 96)

    def loss(step: int, rng: np.random.Generator) -> Tensor:
        before, after = errors(network, *replay.draw(rng))
        return (after / (before + _NEGLIGIBLE)).mean()

    def score() -> str:
        before, after = errors(network, *held_out)
        return f"gains {20 * (before / after).clamp_min(0.5).log10().mean():.2f} dB held out"

    fit(network, loss, score, run, run.length(10_000))
    run.save(network, **shape)
