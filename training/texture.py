"""The network that gives a draw its texture. It goes on from the prior, and needs `metrics`.

LPIPS alone would reward regular patterns, so the local spectrum must match the truth's as well.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from training import denoisers, jpeg, prior
from training.curriculum import Restoration
from training.loop import Run, fit, inherit
from training.replay import Replay
from training.restorations import turned_crop
from training.simulator import Dice, Scenes, log_uniform
from training.simulator.filters import grey, rms
from unmar.bench import perceptual
from unmar.methods.fast import draws
from unmar.methods.fast.observations import Linear
from unmar.methods.fast.steps import Stepper
from unmar.networks import weights
from unmar.networks.precision import mixed_precision
from unmar.operators import Identity
from unmar.operators.base import mix_channels
from unmar.operators.fourier import cosine_matrix
from unmar.priors import load_prior
from unmar.priors.network import Denoiser
from unmar.priors.texture import TextureNetwork

_SIDE, _WINDOW = 128, 16
_SPECTRUM_WEIGHT, _ERROR_WEIGHT, _GRAIN_WEIGHT = 0.05, 0.01, 0.1
# LPIPS would have every draw the same. Their grain is at least this share of the mean's error.
_LEAST_GRAIN = 0.2
# Detail that is fainter than this cannot be seen.
_FAINT = 0.002


def _shrunk(rng: np.random.Generator, truth: Tensor) -> Restoration:
    return prior.linear(rng, truth, {"lowres": 1})


def _noisy(rng: np.random.Generator, truth: Tensor) -> Restoration:
    std = log_uniform(rng, 0.01, 0.15)
    y = truth + std * Dice(rng, truth).white_noise(truth.shape[1])
    return Restoration(truth, Linear(Identity(y.shape[-2:]), y, std, frozenset()))


_SHARES: dict[Callable[[np.random.Generator, Tensor], Restoration], float] = {
    prior.linear: 0.5,
    jpeg.compressed: 0.3,
    _shrunk: 0.15,
    _noisy: 0.05,
}


@torch.no_grad()
def _examples(rng: np.random.Generator, scenes: Scenes, count: int) -> tuple[Tensor, Tensor]:
    """The mean, the noise that the data leave open, and the truth, side by side; the context."""
    truth = scenes.batch(rng, count, _SIDE)
    truth = grey(truth) if rng.random() < 0.06 else truth
    restoration = [*_SHARES][rng.choice(len(_SHARES), p=[*_SHARES.values()])](rng, truth)
    observation, x, stepper = restoration.observation, restoration.x, Stepper(load_prior(), 0)
    for sigma in restoration.sigmas:
        x, _ = stepper.step(observation, x, sigma)
    x, inside = (
        x.clamp_max(observation.white),
        slice(restoration.margin, _SIDE - restoration.margin),
    )
    noise = draws.unseen_part(observation, x, draws.pink_noise(x, rng))
    planes = torch.cat([plane.expand(-1, 3, -1, -1) for plane in (x, noise, truth)], 1)
    return planes[..., inside, inside].half(), draws.context_of(observation, x).expand(count, -1)


def _local_spectrum(image: Tensor) -> Tensor:
    """The log amplitudes of brightness and tint in overlapping windows."""
    planes = mix_channels(cosine_matrix(3), image) / 3**0.5
    windows = planes.unfold(2, _WINDOW, _WINDOW // 2).unfold(3, _WINDOW, _WINDOW // 2)
    taper = torch.hann_window(_WINDOW, device=image.device) / 0.375**0.5
    spectrum = torch.fft.rfft2(windows * taper * taper[:, None], norm="ortho")
    power = (spectrum.real.square() + spectrum.imag.square()).flatten(1, 3)
    # Texture is to have the right strength. It need not have the truth's own speckle.
    return (F.avg_pool2d(power, 3, 1, 1) + _FAINT**2).log() / 2


def train(run: Run) -> None:
    scenes, count = run.scenes(0.04), -(-run.batch_size(1) // 2)
    replay = Replay(lambda rng: _examples(rng, scenes, count), run.device, 8, 1000)
    rng, others = np.random.default_rng(0), run.scenes(0, held_out=True)
    unseen = [_examples(rng, others, 2) for _ in range(run.count(20))]
    parent = weights.SHIPPED / "prior.safetensors"
    shape = denoisers.shape(replace(run, start=run.start or parent))
    side = run.crop or 100
    network, lpips = TextureNetwork(**shape), perceptual.lpips_network().to(run.device)
    if not run.start:
        inherit(network.sharpen, weights.load(Denoiser, parent))
    network.to(run.device)
    lpips.to(memory_format=torch.channels_last)

    def distance(image: Tensor, truth: Tensor) -> Tensor:
        pair = (x.contiguous(memory_format=torch.channels_last) for x in (image, truth))
        with mixed_precision(image.device, also_cpu=True):
            return lpips(*pair, normalize=True).float().mean()

    def batch(rng: np.random.Generator, chosen: list[tuple[Tensor, Tensor]]) -> list[Tensor]:
        crops = torch.cat([turned_crop(rng, planes, side) for planes, _ in chosen]).float()
        mean, noise, truth = crops.split(3, 1)
        return [mean, grey(noise), truth, torch.cat([context for _, context in chosen])]

    def loss(step: int, rng: np.random.Generator) -> Tensor:
        chosen = [replay.draw(rng) for _ in range(4)]
        mean, noise, truth, context = batch(rng, chosen)
        noise = torch.where(Dice(rng, noise).chance(0.5), noise, -noise)
        sharp, grain = network(mean, noise, context)
        image, lost = sharp + grain, rms(mean - truth) + 0.004
        error, shortfall = rms(image - truth) / lost, (_LEAST_GRAIN - rms(grain) / lost).relu()
        spectrum = (_local_spectrum(image) - _local_spectrum(truth)).abs().mean()
        # A shift keeps the network from fitting the grid on which VGG pools.
        top, left = rng.integers(4, size=2)
        window = ..., slice(top, top + side - 4), slice(left, left + side - 4)
        perceived = distance(image[window], truth[window])
        penalties = _ERROR_WEIGHT * error + _GRAIN_WEIGHT * shortfall
        return perceived + _SPECTRUM_WEIGHT * spectrum + penalties.mean()

    def score() -> str:
        mean, noise, truth, context = batch(np.random.default_rng(0), unseen)
        first, second = (torch.add(*network(mean, sign * noise, context)) for sign in (1, -1))
        cost, apart = (20 * (rms(first - x) / rms(mean - truth)).log10() for x in (truth, second))
        return (
            f"held out LPIPS {distance(mean, truth):.3f} to {distance(first, truth):.3f}, "
            f"error {cost.mean():+.2f} dB, opposite draws differ by {apart.mean():+.1f} dB of it"
        )

    fit(network, loss, score, run, run.length(3200), rate=0.003)
    run.save(network, **shape)
