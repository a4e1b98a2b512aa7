"""The blur-kernel estimator.

A pool of blind deconvolutions is kept running. Each step advances two of them by one round and
learns from the result, so the network is trained on the very guesses that it produces.
"""

from dataclasses import replace

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional as F

from training.loop import Run, fit
from training.simulator import Mix, Scenes, shoot
from training.simulator.filters import grey
from training.simulator.kernels import misjudged
from unmar.blind.kernel import resized, starts
from unmar.blind.kernel_fit import centroid, resampled
from unmar.blind.kernel_network import DeconvolutionState, KernelNetwork
from unmar.blind.pyramid import Pyramid, centred

# A larger pool lags behind the network, and the two then oscillate between growing and shrinking.
POOL = 12
# (side, finest scale). Coarse rounds are cheap and decide the outcome, so many runs stop early.
RUNS = [
    (64, 1),
    (96, 1),
    (128, 1),
    (128, 1),
    (160, 1),
    (192, 1),
    (256, 1),
    (256, 0.75),
    (256, 0.5),
    (256, 0.4),
    (192, 0.5),
]


_MIX = Mix(
    soft=0.1,
    close_up=0,
    shallow_focus=0.03,
    night=0.12,
    blur=0.95,
    turning=0.08,
    light=0.25,
    dust=0,
    noise=0.8,
    levels=(0.002, 0.03),
    enlarged=0,
    resampled=0,
    jpeg=0.2,
    lowest_quality=65,
    missing=0,
    later_noise=0.2,
)
_PIXELS = 70_000


class Deconvolution:
    """A batch of blurred crops of one size, and how far their blind deconvolution has come."""

    def __init__(
        self, rng: np.random.Generator, scenes: Scenes, pixels: int, side: int = 0
    ) -> None:
        side, finest = (side, 1) if side else RUNS[rng.integers(len(RUNS))]
        radius = round(side * rng.uniform(0.11, 0.16))
        count = int(np.clip(pixels / (side * finest) ** 2, pixels / 35_000, pixels / 8750))
        self.sharp, blurred, self.kernels, noise = _examples(rng, scenes, count, side, radius)
        self.pyramid = Pyramid(blurred, noise, radius)
        scales = [scale for scale in self.pyramid.scales if scale <= finest]
        self.plan = [
            s for s in scales for _ in range(rng.integers(*((4, 8) if s * side < 70 else (2, 6))))
        ]
        # The product's search starts from several kernels, and tries them at several sizes.
        self.state = self.pyramid.enter(scales[0])
        kernels = starts(self.state).kernel
        self.state = replace(
            self.state, kernel=kernels[rng.integers(len(kernels), size=count).tolist()]
        )
        self.sizes = {
            s: rng.choice([1, 1, 1, 1, 1, 1, 1, 0.75, 0.85, 1.2, 1.3, -1]) for s in scales
        }

    def skip_ahead(self, rng: np.random.Generator) -> None:
        """Do only a few rounds, from true kernels made too long, too short or uneven."""
        first = rng.integers(len(self.plan) - 2)
        self.plan = self.plan[first : first + 8]
        state, kernels = self.pyramid.enter(self.plan[0]), []
        for true in self.kernels[:, 0].cpu().numpy():
            zoom = state.scale * np.exp(0.25 * rng.standard_normal())
            wrong = ndimage.gaussian_filter(true, rng.uniform(0.4, 0.9) / zoom, mode="constant")
            kernel = centred(torch.tensor(wrong[None, None]), state.kernel.shape[-1] // 2, zoom)
            kernels.append(misjudged(rng, kernel[0, 0].numpy()))
        self.state = replace(
            state, kernel=torch.tensor(np.stack(kernels))[:, None].to(state.kernel)
        )

    def advance(self, network: KernelNetwork) -> tuple[Tensor, Tensor, Tensor]:
        """Do one round. Returns each crop's error in the kernel, the image and the judgement."""
        scale = self.plan.pop(0)
        before = self.state
        if scale != before.scale:
            before = resized(self.pyramid.enter(scale, before), (float(self.sizes[scale]),))
        after = network(before)
        self.state = replace(
            after, sharp=after.sharp.detach(), kernel=after.kernel.detach(), log_errors=None
        )
        kernel_error, shift, log_errors = kernel_errors(after, self.kernels)
        with torch.no_grad():
            log_errors = torch.cat([kernel_errors(before, self.kernels)[2][:, :1], log_errors], 1)
        assert after.log_errors is not None
        misjudgement = F.smooth_l1_loss(
            after.log_errors, log_errors, reduction="none", beta=0.3
        ).mean(1)
        truth = self.pyramid.view(self.sharp, scale)
        truth = resampled(truth, truth.shape[-2:], 1, shift, "border")
        error = (after.sharp - truth)[..., 2:-2, 2:-2]
        slopes = sum(error.diff(dim=axis).square().mean((1, 2, 3)) for axis in (2, 3))
        return kernel_error, (error.square().mean((1, 2, 3)) + slopes).sqrt(), misjudgement


def _examples(
    rng: np.random.Generator, scenes: Scenes, count: int, side: int, radius: int
) -> tuple[Tensor, ...]:
    """Grey scenes, their blurred files, the kernels, and the noise as blind estimates give it."""
    mix = replace(_MIX, radii=(max(radius * rng.choice([0.15, 0.5, 0.9]), 3), radius))
    shots = shoot(rng, scenes.batch(rng, count, side + 2 * (margin := radius // 2)), mix)
    inside = (..., slice(margin, margin + side), slice(margin, margin + side))
    level = 2 * F.avg_pool2d(grey(shots.image - shots.quiet), 2).std((1, 2, 3))
    level = (level * level.new_tensor(rng.uniform(0.8, 1.2, count))).clamp_min(0.0012)
    kernels = F.pad(shots.kernels, [radius - shots.kernels.shape[-1] // 2] * 4)
    return grey(shots.truth)[inside], grey(shots.image)[inside], kernels, level


def kernel_errors(state: DeconvolutionState, truth: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """How wrong each kernel is, how far it is shifted from the truth, and its `log_errors`.

    One term is its relative error, whatever the shift. The other is the log of how much it raises
    the error of a Wiener filter, once centred on its centroid as the product will centre it.
    """
    count = 2 * state.kernel.shape[-1]
    waves = 2 * torch.pi * torch.fft.fftfreq(count, device=truth.device)

    def spectrum(kernel: Tensor, spacing: float) -> Tensor:
        taps = spacing * (
            torch.arange(kernel.shape[-1], device=truth.device) - kernel.shape[-1] // 2
        )
        basis = torch.exp(-1j * waves[:, None] * taps)
        return basis @ kernel[:, 0].to(basis) @ basis.T

    found, true = spectrum(state.kernel, 1), spectrum(truth, state.scale)
    radius = torch.hypot(waves[:, None], waves)

    weight = torch.exp(-0.25 * radius**2) / (radius + 0.15)
    with torch.no_grad():
        match = torch.fft.fftshift(weight * found * true.conj(), (1, 2))
        best = torch.fft.ifft2(F.pad(match, (0, 3 * count) * 2)).abs().flatten(1).argmax(1)
        shift = torch.stack([best // (4 * count), best % (4 * count)], dim=1) / 4
        shift = (shift + count / 2) % count - count / 2

    def moved(shift: Tensor) -> Tensor:
        phase = waves[:, None] * shift[:, :1, None] + waves * shift[:, 1:, None]
        return found * torch.exp(1j * phase)

    def restoration_error(assumed: Tensor) -> Tensor:
        damping = 0.03 * (radius**2 + 1e-3)
        inverse = assumed.conj() / (power(assumed) + damping)
        errors = power(inverse * true - 1) + damping * power(inverse)
        return (errors * torch.exp(-0.1 * radius**2) / (radius**2 + 2e-3)).sum(
            (1, 2)
        ) + 1e-3 * count**2

    shape = (weight * power(moved(shift) - true)).sum((1, 2)) / (weight * power(true)).sum((1, 2))
    others = torch.stack([restoration_error(k) for k in (true, torch.ones_like(true))], 1)
    log_errors = (restoration_error(moved(centroid(state.kernel)))[:, None] / others).log()
    return 0.7 * (shape + 1e-4).sqrt() + 0.4 * log_errors[:, 0], shift, log_errors


def power(spectrum: Tensor) -> Tensor:
    return spectrum.real**2 + spectrum.imag**2


def train(run: Run) -> None:
    network, pixels = KernelNetwork().to(run.device), run.batch_size(1) * _PIXELS
    pool: dict[int, Deconvolution] = {}

    def loss(step: int, rng: np.random.Generator) -> Tensor:
        losses = []
        for slot in rng.permutation(POOL)[:2].tolist():
            if slot not in pool or not pool[slot].plan:
                pool[slot] = Deconvolution(rng, run.scenes(0.3, pages=True), pixels)
                if rng.random() < 0.5:
                    pool[slot].skip_ahead(rng)
            kernel_error, image_error, misjudgement = pool[slot].advance(network)
            losses.append(kernel_error + 4 * image_error + 0.5 * misjudgement)
        return torch.cat(losses).mean()

    def score() -> str:
        rng, errors = np.random.default_rng(0), []
        for _ in range(12):
            search = Deconvolution(rng, run.scenes(0, held_out=True), _PIXELS, side=128)
            errors.append([search.advance(network)[0] for _ in list(search.plan)][-1])
        return f"held-out kernel error {torch.cat(errors).mean():.3f}"

    fit(network, loss, score, run, run.length(36_000), rate=0.002, tuning_rate=0.0006)
    run.save(network)
