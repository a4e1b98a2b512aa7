"""Estimating an unknown blur kernel, from coarse to fine."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from unmar.blind.evidence import implausibility
from unmar.blind.kernel_network import Guess, KernelNetwork
from unmar.blind.noise import deblurring_noise
from unmar.blind.polish import polish
from unmar.blind.pyramid import Pyramid, centred, squared
from unmar.blind.regions import REGION, busiest, may_be_print
from unmar.networks import weights
from unmar.operators import psf
from unmar.progress import track

LARGEST_RADIUS = 50
# The search starts from a dot, a disc and these lines: (length over the coarsest support, angle).
_STARTS = [(0.65, angle) for angle in (0, 45, 90, 135)] + [(0.4, angle) for angle in (22, 112)]
# By levels left to go: how many kernels survive, the sizes that each is tried at, and the rounds.
_PLAN = {3: (3, (1, 0.75, 1.3, -1), 4), 2: (2, (1, 0.85, 1.2), 3), 1: (2, (1,), 3), 0: (1, (1,), 3)}
_COARSE_ROUNDS = 5
_DOT = np.ones((1, 1))
_SURE_ENOUGH = 0.2


@dataclass(frozen=True)
class Estimate:
    """A kernel, and its gain over no blur in each term of the log evidence per pixel.

    `doubt` is the network's forecast of how much worse than the true kernel it will restore.
    `gamma` is 1 if the kernel acts on the stored values, and otherwise decodes them to light.
    """

    psf: np.ndarray
    spectral_gain: float
    sparsity_gain: float
    doubt: float
    gamma: float = 1.0

    @property
    def advantage(self) -> float:
        return self.spectral_gain + self.sparsity_gain


@cache
def _shipped_network() -> KernelNetwork:
    return weights.load(KernelNetwork, weights.SHIPPED / "kernel.safetensors")


def largest_radius(region: Tensor) -> int:
    return min(min(region.shape[-2:]) // 7, LARGEST_RADIUS)


def estimate_kernel(image: Tensor, noise: float) -> Estimate:
    """The blur kernel of the busiest region of an image (1, channels, height, width).

    It is centred on its centroid.
    """
    region = image[(..., *busiest(image, REGION))]
    radius = largest_radius(region)
    pyramid = Pyramid(region, image.new_tensor(noise), radius)
    if image.numel() < 2 * region.numel() or radius < LARGEST_RADIUS:
        return _concluded(_searched(pyramid), pyramid, may_be_print(region))
    # The coarse scales decide a long kernel's shape, and one region leaves them few edges.
    wide = F.avg_pool2d(image[(..., *busiest(image, 2 * REGION))], 2)
    level = image.new_tensor(deblurring_noise(wide, noise / 2))
    rough = _searched(Pyramid(wide, level, radius // 2)).kernel
    guess = replace(pyramid.enter(0.5), kernel=rough)
    for scale in 0.5, *pyramid.scales[-2:]:
        guess = _after(3, pyramid.enter(scale, guess))
    return _concluded(guess, pyramid, may_be_print(region))


def likeliest(shapes: list[np.ndarray], region: Tensor, noise: float) -> Estimate:
    """Refine whichever of these rough kernels best fits the region's spectrum."""
    radius = max(max(shape.shape) for shape in shapes) // 2 + 2
    pyramid = Pyramid(region, region.new_tensor(noise), radius)
    guess = _with_kernels(pyramid.enter(1), [psf.normalised(shape) for shape in shapes])
    guess = replace(guess, kernel=centred(guess.kernel, radius))
    guess = guess.select(implausibility(guess)[0].argmin()[None])
    return _concluded(_after(5, guess), pyramid, is_print=False)


def _searched(pyramid: Pyramid) -> Guess:
    """Refine several kernels side by side, and drop the least plausible as the scale gets finer."""
    guess = starts(pyramid.enter(pyramid.scales[0]))
    for level, scale in enumerate(track(pyramid.scales, "estimating the blur")):
        rounds = _COARSE_ROUNDS
        if level and (plan := _PLAN.get(len(pyramid.scales) - 1 - level)):
            survivors, sizes, rounds = plan
            guess = resized(pyramid.enter(scale, _best(guess, survivors)), sizes)
        elif level:
            guess = pyramid.enter(scale, guess)
        guess = _after(rounds, guess)
    return _best(guess, 1)


def _after(rounds: int, guess: Guess) -> Guess:
    network = _shipped_network().to(guess.kernel.device)
    for _ in range(rounds):
        guess = network(guess)
    return guess


def _concluded(guess: Guess, pyramid: Pyramid, is_print: bool) -> Estimate:
    """Polish the network's kernel, and let simpler ones compete with it."""
    assert guess.harm is not None
    doubt, guess = float(guess.harm[0, 1]), polish(guess)
    if doubt > _SURE_ENOUGH and is_print:
        rival = _from_edges_alone(pyramid)
        if implausibility(rival).sum() < implausibility(guess).sum() + 0.3 * (doubt - 0.5):
            guess, doubt = rival, _SURE_ENOUGH
    rivals = _with_rivals(guess)
    scores = implausibility(rivals)
    # A disc that is too wide can look sparse, but its spectrum then fits worse.
    totals = scores.sum(0).where(scores[0] <= scores[0, 1] + 0.02, torch.inf)
    best = int(totals[1:].argmin()) + 1
    doubt = doubt if best == 1 else min(doubt, _SURE_ENOUGH / 2)
    kernel = centred(rivals.kernel[best, None], guess.kernel.shape[-1] // 2)[0, 0].cpu().numpy()
    spectral, sparsity = (scores[:, 0] - scores[:, best]).tolist()
    return Estimate(psf.normalised(psf.trimmed(kernel)), spectral, sparsity, doubt)


def _from_edges_alone(pyramid: Pyramid) -> Guess:
    """Print is flat between sharp edges, so L0 can succeed on it where the network is lost."""
    guess, cost = None, 0.02
    for scale in pyramid.scales:
        guess = pyramid.enter(scale, guess)
        for _ in range(8):
            guess, cost = polish(guess, cost, reach=3, faintest=0.05), max(cost / 1.1, 0.002)
    assert guess is not None
    return guess


def _with_rivals(guess: Guess) -> Guess:
    """No blur, the guess and, if that is roundish, defocus discs of about its size."""
    size, found = guess.kernel.shape[-1], guess.kernel[0, 0].cpu().numpy()
    kernels, (widest, narrowest) = [_DOT, found], psf.spread(found)
    if narrowest > 0.6 * widest > 0.5:
        radii = (widest + narrowest) * np.geomspace(0.75, 1.2, 13)
        kernels += [psf.disc(radius, size) for radius in radii]
    return _with_kernels(guess, kernels)


def _with_kernels(guess: Guess, kernels: list[np.ndarray]) -> Guess:
    """One copy of the guess for each kernel."""
    copies = guess.select(torch.zeros(len(kernels), dtype=torch.long))
    return replace(copies, kernel=squared(kernels, guess.kernel.shape[-1]).to(guess.kernel))


def starts(guess: Guess) -> Guess:
    size = guess.kernel.shape[-1]
    lines = [psf.line(share * size, angle, size) for share, angle in _STARTS]
    return _with_kernels(guess, [_DOT, psf.disc(size / 4, size), *lines])


def _best(guess: Guess, count: int) -> Guess:
    assert guess.harm is not None
    return guess.select(guess.harm[:, 1].argsort()[:count])


def resized(guess: Guess, sizes: tuple[float, ...]) -> Guess:
    """Each kernel at each size. Rounds mend a kernel's shape far sooner than its length.

    A negative size turns the kernel round, which leaves its power spectrum as it was.
    """
    radius = guess.kernel.shape[-1] // 2
    kernels = [guess.kernel if size == 1 else centred(guess.kernel, radius, size) for size in sizes]
    copies = torch.arange(len(guess.kernel)).repeat(len(sizes))
    return replace(guess.select(copies), kernel=torch.cat(kernels))


def refine_kernel(blurred: Tensor, sharp: Tensor, kernel: np.ndarray, noise: float) -> np.ndarray:
    """One more round of each kind, from a better sharp image. The kernel keeps its shape."""
    window = (..., *busiest(blurred, REGION))
    radius = max(kernel.shape) // 2
    pyramid = Pyramid(blurred[window], blurred.new_tensor(noise), radius + 1)
    guess = replace(
        pyramid.enter(1),
        sharp=pyramid.view(sharp[window], 1),
        kernel=squared([kernel], 2 * radius + 1).to(blurred),
        rounds=1,
    )
    refined = centred(polish(_after(1, guess)).kernel, radius)[0, 0].cpu().numpy()
    taps = (slice(radius - n // 2, radius + n // 2 + 1) for n in kernel.shape)
    return psf.normalised(refined[tuple(taps)])
