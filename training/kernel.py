"""Train the blur-kernel estimator. Run it again with the same options to resume.

A pool of blind deconvolutions is kept running. Each step advances two of them by one round and
learns from the result, so the network is trained on the very guesses that it produces.
"""

from dataclasses import replace

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional as F

from training import damage, loop
from training.photographs import Photographs, split
from unmar.blind.kernel import resized, starts
from unmar.blind.kernel_fit import centroid, resampled
from unmar.blind.kernel_network import Guess, KernelNetwork
from unmar.blind.pyramid import Pyramid, centred
from unmar.networks import weights
from unmar.operators import Convolution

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


class Deconvolution:
    """A batch of blurred crops of one size, and how far their blind deconvolution has come."""

    def __init__(
        self, rng: np.random.Generator, photographs: Photographs, device: str, side: int = 0
    ) -> None:
        side, finest = (side, 1) if side else RUNS[rng.integers(len(RUNS))]
        radius = round(side * rng.uniform(0.11, 0.16))
        count = int(np.clip(70_000 / (side * finest) ** 2, 2, 8))
        parts = zip(*(_example(rng, photographs, side, radius) for _ in range(count)), strict=True)
        self.sharp, blurred, self.kernels, noise = (torch.cat(part).to(device) for part in parts)
        self.pyramid = Pyramid(blurred, noise, radius)
        scales = [scale for scale in self.pyramid.scales if scale <= finest]
        self.plan = [
            s for s in scales for _ in range(rng.integers(*((4, 8) if s * side < 70 else (2, 6))))
        ]
        # The product's search starts from several kernels, and tries them at several sizes.
        self.guess = self.pyramid.enter(scales[0])
        kernels = starts(self.guess).kernel
        self.guess = replace(self.guess, kernel=kernels[rng.integers(len(kernels), size=count)])
        self.sizes = {
            s: rng.choice([1, 1, 1, 1, 1, 1, 1, 0.75, 0.85, 1.2, 1.3, -1]) for s in scales
        }

    def skip_ahead(self, rng: np.random.Generator) -> None:
        """Do only a few rounds, from true kernels made too long, too short or uneven."""
        first = rng.integers(len(self.plan) - 2)
        self.plan = self.plan[first : first + 8]
        guess, kernels = self.pyramid.enter(self.plan[0]), []
        for true in self.kernels[:, 0].cpu().numpy():
            zoom = guess.scale * np.exp(0.25 * rng.standard_normal())
            wrong = ndimage.gaussian_filter(true, rng.uniform(0.4, 0.9) / zoom, mode="constant")
            kernel = torch.tensor(wrong[None, None]).to(guess.kernel)
            kernel = centred(kernel, guess.kernel.shape[-1] // 2, zoom)
            kernels.append(damage.misjudged(rng, kernel[0, 0].cpu().numpy()))
        self.guess = replace(
            guess, kernel=torch.tensor(np.stack(kernels))[:, None].to(guess.kernel)
        )

    def advance(self, network: KernelNetwork) -> tuple[Tensor, Tensor, Tensor]:
        """Do one round. Returns each crop's error in the kernel, the image and the judgement."""
        scale = self.plan.pop(0)
        before = self.guess
        if scale != before.scale:
            before = resized(self.pyramid.enter(scale, before), (float(self.sizes[scale]),))
        after = network(before)
        self.guess = replace(
            after, sharp=after.sharp.detach(), kernel=after.kernel.detach(), harm=None
        )
        kernel_error, shift, harm = kernel_errors(after, self.kernels)
        with torch.no_grad():
            harm = torch.cat([kernel_errors(before, self.kernels)[2][:, :1], harm], 1)
        assert after.harm is not None
        misjudgement = F.smooth_l1_loss(after.harm, harm, reduction="none", beta=0.3).mean(1)
        truth = self.pyramid.view(self.sharp, scale)
        truth = resampled(truth, truth.shape[-2:], 1, shift, "border")
        error = (after.sharp - truth)[..., 2:-2, 2:-2]
        slopes = sum(error.diff(dim=axis).square().mean((1, 2, 3)) for axis in (2, 3))
        return kernel_error, (error.square().mean((1, 2, 3)) + slopes).sqrt(), misjudgement


def _example(
    rng: np.random.Generator, photographs: Photographs, side: int, radius: int
) -> tuple[Tensor, ...]:
    scene = photographs.batch(rng, 1, min(side + 2 * radius, 256), grey=rng.random() < 0.15)
    reach = rng.uniform(0.05, 1.6) * radius
    kernel = damage.kernel(rng, 2 * int(np.clip(reach, 2, radius)) + 1, stretched=True)
    kernel = np.ones((1, 1)) if rng.random() < 0.05 else kernel
    scene = scene ** rng.uniform(1, 2.2) if rng.random() < 0.2 else scene
    blur = Convolution(kernel, scene.shape[-2:])
    if rng.random() < 0.17:
        scene, blurred = damage.at_night(rng, scene, blur)
    else:
        blurred = damage.in_linear_light(rng, scene, blur) if rng.random() < 0.2 else blur(scene)
    start = (scene.shape[-1] - side) // 2
    scene, blurred = (x[..., start : start + side, start : start + side] for x in (scene, blurred))
    std = damage.log_uniform(rng, *[(0.002, 0.035), (0.004, 0.025)][rng.integers(2)])
    blurred, std = damage.recorded(rng, blurred, std, jpeg_share=0.15)
    padded = np.pad(kernel, [(radius - n // 2,) for n in kernel.shape])
    level = std * rng.uniform(0.85, 1.2) / scene.shape[1] ** 0.5
    greys = (x.mean(1, keepdim=True) for x in (scene, blurred))
    return *greys, torch.tensor(padded[None, None]).float(), torch.tensor([level])


def kernel_errors(guess: Guess, truth: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """How wrong each kernel is, how far it is shifted from the truth, and its harm (see `Guess`).

    One term is its relative error, whatever the shift. The other is the log of how much it raises
    the error of a Wiener filter, once centred on its centroid as the product will centre it.
    """
    count = 2 * guess.kernel.shape[-1]
    waves = 2 * torch.pi * torch.fft.fftfreq(count, device=truth.device)

    def spectrum(kernel: Tensor, spacing: float) -> Tensor:
        taps = spacing * (
            torch.arange(kernel.shape[-1], device=truth.device) - kernel.shape[-1] // 2
        )
        basis = torch.exp(-1j * waves[:, None] * taps)
        return basis @ kernel[:, 0].to(basis) @ basis.T

    found, true = spectrum(guess.kernel, 1), spectrum(truth, guess.scale)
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
    harm = (restoration_error(moved(centroid(guess.kernel)))[:, None] / others).log()
    return 0.7 * (shape + 1e-4).sqrt() + 0.4 * harm[:, 0], shift, harm


def power(spectrum: Tensor) -> Tensor:
    return spectrum.real**2 + spectrum.imag**2


def main() -> None:
    options = loop.arguments(__doc__, "kernel", steps=36_000).parse_args()
    train, held_out = split(options.photographs)
    photographs, others = Photographs(train, drawn=0.06), Photographs(held_out)
    torch.manual_seed(options.seed)
    network = KernelNetwork().to(options.device)
    pool: dict[int, Deconvolution] = {}

    def loss(step: int, rng: np.random.Generator) -> Tensor:
        losses = []
        for slot in rng.permutation(POOL)[:2]:
            if slot not in pool or not pool[slot].plan:
                pool[slot] = Deconvolution(rng, photographs, options.device)
                if rng.random() < 0.5:
                    pool[slot].skip_ahead(rng)
            kernel_error, image_error, misjudgement = pool[slot].advance(network)
            losses.append(kernel_error + 4 * image_error + 0.5 * misjudgement)
        return torch.cat(losses).mean()

    def score() -> str:
        rng, errors = np.random.default_rng(0), []
        for _ in range(6):
            run = Deconvolution(rng, others, options.device, side=128)
            errors.append([run.advance(network)[0] for _ in list(run.plan)][-1])
        return f"held-out kernel error {torch.cat(errors).mean():.3f}"

    loop.fit(network, loss, score, options, rate=0.002)
    weights.save(network, options.output)


if __name__ == "__main__":
    main()
