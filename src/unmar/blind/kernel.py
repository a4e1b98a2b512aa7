"""Estimating an unknown blur kernel, from coarse to fine."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import ceil, inf

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from unmar.blind.defocus import discs_near
from unmar.blind.evidence import implausibility, softest_fit
from unmar.blind.ink import kernel_from_ink, may_be_ink
from unmar.blind.kernel_fit import neighbourhood
from unmar.blind.kernel_network import DeconvolutionState, KernelNetwork
from unmar.blind.l0 import refine_with_l0_edges
from unmar.blind.noise import LEAST_NOISE
from unmar.blind.pyramid import Pyramid, centred, squared
from unmar.blind.regions import REGION, busiest
from unmar.networks import weights
from unmar.operators import psf
from unmar.progress import track

LARGEST_RADIUS = 50
# The shorter side, and the most of the longer side, of a view in which long kernels are sought.
VIEW = 280, 384
# The search starts from a dot, a disc and these lines: (length over the coarsest support, angle).
_STARTS = [(0.65, angle) for angle in (0, 45, 90, 135)] + [(0.4, angle) for angle in (22, 112)]
_COARSE_ROUNDS, _ARCS = 5, 8
# A kernel whose log error ratio is forecast below this goes on without its rivals.
_SURE = 0.6
# Below this forecast a search is easy: its coarse scales keep a few starts, and its fine ones take
# fewer rounds.
_EASY, _FEW = 0.3, 4
# A view is searched so many times. Any search ends with a kernel whose log error ratio is below
# the first of these, and a view's also below the second if its sd is under the third.
_TRIES, _GOOD, _PASSABLE, _SHORT = 4, 0.45, 0.85, 7
# Forecasts that differ by less than this say nothing about which kernel is better.
_CLEARLY = 0.1
_DOT = np.ones((1, 1))
# A rival that beats the network's kernel is about this good, whatever the network feared.
_RIVAL_LOG_ERROR_RATIO = 0.1


@dataclass(frozen=True)
class SearchLevel:
    """How many kernels a level keeps, the sizes that it tries each at, and its rounds."""

    keep: int
    zooms: tuple[float, ...] = (1,)
    try_flipped: bool = False
    iterations: int = 3
    when_easy: int = 2


# By the number of levels left to go.
SEARCH = {
    3: SearchLevel(keep=3, zooms=(1, 0.75, 1.3), try_flipped=True, iterations=4, when_easy=4),
    2: SearchLevel(keep=2, zooms=(1, 0.85, 1.2), when_easy=3),
    1: SearchLevel(keep=2),
    0: SearchLevel(keep=1),
}


@dataclass(frozen=True)
class Estimate:
    """A kernel, and its gain over no blur in each term of the log evidence per pixel.

    `shape_gain` is its gain in the spectral term over the best round Gaussian, which is all that
    a soft lens would show. `log_error_ratio` is the network's forecast of how much worse than the
    true kernel it will restore. `gamma` is 1 if the kernel acts on the stored values, and
    otherwise decodes them. If the camera `rolls`, the kernel is the one in the middle. A `traced`
    kernel was read off the trails of lamps.
    """

    psf: np.ndarray
    spectral_gain: float
    sparsity_gain: float
    shape_gain: float
    log_error_ratio: float
    gamma: float = 1.0
    rolls: bool = False
    traced: bool = False

    @property
    def advantage(self) -> float:
        return self.spectral_gain + self.sparsity_gain


def largest_radius(region: Tensor) -> int:
    return min(min(region.shape[-2:]) // 7, LARGEST_RADIUS)


def estimate_kernel(image: Tensor, noise: float, tries: int = 1) -> Estimate:
    """The blur kernel of the busiest region of an image (1, channels, height, width).

    It is centred on its centroid.
    """
    return _best_turn(lambda turned: _estimated(turned, noise), image, tries, _GOOD, _CLEARLY)


def _best_turn(
    search: Callable[[Tensor], Estimate], image: Tensor, tries: int, if_short: float, lead: float
) -> Estimate:
    """The network's faults depend on orientation, so a search that ends in doubt is tried turned
    round. A short kernel needs a forecast under `if_short`, and a later one must win by `lead`."""
    best = latest = search(image)
    for turns in range(1, tries):
        if latest.log_error_ratio < (if_short if psf.spread(latest.psf)[0] < _SHORT else _GOOD):
            break
        latest = search(image.rot90(turns, (2, 3)))
        if latest.log_error_ratio < best.log_error_ratio - lead:
            best = replace(latest, psf=np.rot90(latest.psf, -turns).copy())
    return best


def _estimated(image: Tensor, noise: float) -> Estimate:
    region = image[(..., *busiest(image, REGION))]
    radius = largest_radius(region)
    pyramid = Pyramid(region, image.new_tensor(noise), radius)
    if image.numel() < 2 * region.numel() or radius < LARGEST_RADIUS:
        return _concluded(_searched(pyramid), region, noise)
    # The coarse scales decide a long kernel's shape, and one region leaves them few edges.
    wide = F.avg_pool2d(image[(..., *busiest(image, 2 * REGION))], 2)
    level = image.new_tensor(max(noise / 2, LEAST_NOISE))
    rough = _searched(Pyramid(wide, level, radius // 2)).kernel
    state = replace(pyramid.enter(0.5), kernel=rough)
    for scale in 0.5, *pyramid.scales[-2:]:
        state = after_rounds(3, pyramid.enter(scale, state))
    return _concluded(state, region, noise)


def rough_kernel(view: Tensor, noise: float) -> np.ndarray:
    """The kernel of a reduced view, which may reach a seventh of the way across it."""
    level = view.new_tensor(max(noise, LEAST_NOISE))

    def search(turned: Tensor) -> Estimate:
        state = _searched(Pyramid(turned, level, largest_radius(view)), _ARCS)
        assert state.log_errors is not None
        return Estimate(state.kernel[0, 0].cpu().numpy(), 0, 0, 0, float(state.log_errors[0, 1]))

    kernel = torch.from_numpy(_best_turn(search, view, _TRIES, _PASSABLE, 0).psf)[None, None]
    clear = kernel * neighbourhood(kernel, reach=1)
    return psf.normalised(psf.trimmed(clear[0, 0].numpy()))


def detailed_kernel(image: Tensor, noise: float, rough: np.ndarray, zoom: float) -> Estimate:
    """Refine the kernel that a view `zoom` times smaller gave."""
    radius = max(rough.shape) // 2 + 2
    region = image[(..., *busiest(image, max(REGION, 7 * ceil(radius * zoom))))]
    pyramid = Pyramid(region, image.new_tensor(noise), ceil(radius * zoom))
    state = _with_kernels(pyramid.enter(1 / zoom), [rough])
    for scale in [1 / zoom, *(s for s in pyramid.scales if s > 1.15 / zoom or s == 1)]:
        state = after_rounds(2, pyramid.enter(scale, state))
    return _concluded(state, region, noise)


def likeliest(shapes: list[np.ndarray], region: Tensor, noise: float) -> Estimate:
    """Refine whichever of these rough kernels best fits the region's spectrum."""
    radius = max(max(shape.shape) for shape in shapes) // 2 + 2
    pyramid = Pyramid(region, region.new_tensor(noise), radius)
    state = _with_kernels(pyramid.enter(1), [psf.normalised(shape) for shape in shapes])
    state = replace(state, kernel=centred(state.kernel, radius))
    state = state.select(implausibility(state)[0].argmin()[None])
    return _concluded(after_rounds(5, state), region, noise)


def weighed(kernel: np.ndarray, region: Tensor, noise: float) -> Estimate:
    """A kernel that was read off the image, as it is."""
    state = Pyramid(region, region.new_tensor(noise), max(kernel.shape) // 2 + 1).enter(1)
    none, found = implausibility(_with_kernels(state, [_DOT, kernel])).T
    shape = float(softest_fit(state, min(psf.spread(kernel))) - found[0])
    spectral, sparsity = (none - found).tolist()
    return Estimate(kernel, spectral, sparsity, shape, _RIVAL_LOG_ERROR_RATIO, traced=True)


def _searched(pyramid: Pyramid, arcs: int = 0) -> DeconvolutionState:
    """Refine several kernels side by side, and drop the least plausible as the scale gets finer."""
    state = starts(pyramid.enter(pyramid.scales[0]), arcs)
    for level, scale in enumerate(track(pyramid.scales, "estimating the blur")):
        rounds = _COARSE_ROUNDS
        doubt = inf if state.log_errors is None else float(state.log_errors[:, 1].min())
        if level and (plan := SEARCH.get(len(pyramid.scales) - 1 - level)):
            rounds = plan.when_easy if doubt < _EASY else plan.iterations
            state = pyramid.enter(scale, _best(state, 1 if doubt < _SURE else plan.keep))
            state = resized(state, plan.zooms + (-1,) * plan.try_flipped)
        elif level:
            state = pyramid.enter(scale, _best(state, _FEW) if doubt < _EASY else state)
        state = after_rounds(rounds, state)
    return _best(state, 1)


def after_rounds(rounds: int, state: DeconvolutionState) -> DeconvolutionState:
    network = weights.shipped(KernelNetwork, "kernel").to(state.kernel.device)
    for _ in range(rounds):
        state = network(state)
    return state


def _concluded(state: DeconvolutionState, region: Tensor, noise: float) -> Estimate:
    """Refine the network's kernel with L0 edges, and let simpler ones compete with it."""
    assert state.log_errors is not None
    log_error_ratio, state = float(state.log_errors[0, 1]), refine_with_l0_edges(state)
    if log_error_ratio > _RIVAL_LOG_ERROR_RATIO and may_be_ink(region):
        inked = kernel_from_ink(region, noise, state.kernel.shape[-1] // 2)
        rival = refine_with_l0_edges(_with_kernels(state, [inked]))
        if implausibility(rival).sum() < implausibility(state).sum():
            state, log_error_ratio = rival, _RIVAL_LOG_ERROR_RATIO
    rivals = _with_rivals(state)
    scores = implausibility(rivals)
    # A rival that is too wide can look sparse, but its spectrum then fits worse.
    totals = scores.sum(0).where(scores[0] <= scores[0, 1] + 0.02, torch.inf)
    best = int(totals[1:].argmin()) + 1
    log_error_ratio = log_error_ratio if best == 1 else min(log_error_ratio, _RIVAL_LOG_ERROR_RATIO)
    kernel = centred(rivals.kernel[best, None], state.kernel.shape[-1] // 2)[0, 0].cpu().numpy()
    spectral, sparsity = (scores[:, 0] - scores[:, best]).tolist()
    shape = float(softest_fit(state, min(psf.spread(kernel))) - scores[0, best])
    return Estimate(psf.normalised(psf.trimmed(kernel)), spectral, sparsity, shape, log_error_ratio)


def _with_rivals(state: DeconvolutionState) -> DeconvolutionState:
    """No blur, the kernel and, if that is roundish, defocus discs of about its size."""
    size, found = state.kernel.shape[-1], state.kernel[0, 0].cpu().numpy()
    kernels, (widest, narrowest) = [_DOT, found], psf.spread(found)
    if narrowest > 0.6 * widest > 0.5:
        kernels += discs_near(widest + narrowest, size)
    return _with_kernels(state, kernels)


def _with_kernels(state: DeconvolutionState, kernels: list[np.ndarray]) -> DeconvolutionState:
    """One copy of the state for each kernel."""
    copies = state.select(torch.zeros(len(kernels), dtype=torch.long))
    return replace(copies, kernel=squared(kernels, state.kernel.shape[-1]).to(state.kernel))


def starts(state: DeconvolutionState, arcs: int = 0) -> DeconvolutionState:
    """A dot, a disc, lines and, for long shake that has had time to turn, so many arcs."""
    size = state.kernel.shape[-1]
    lines = [psf.line(share * size, angle, size) for share, angle in _STARTS]
    arc = size / 4 * np.exp(1j * np.linspace(-1.3, 1.3, 8 * size))
    lines += [psf.exposed((arc - arc.mean()) * 1j ** (4 * n / arcs), size) for n in range(arcs)]
    return _with_kernels(state, [_DOT, psf.disc(size / 4, size), *lines])


def _best(state: DeconvolutionState, count: int) -> DeconvolutionState:
    assert state.log_errors is not None
    return state.select(state.log_errors[:, 1].argsort()[:count])


def resized(state: DeconvolutionState, sizes: tuple[float, ...]) -> DeconvolutionState:
    """Each kernel at each size. Rounds mend a kernel's shape far sooner than its length.

    A negative size turns the kernel round, which leaves its power spectrum as it was.
    """
    radius = state.kernel.shape[-1] // 2
    kernels = [state.kernel if size == 1 else centred(state.kernel, radius, size) for size in sizes]
    copies = torch.arange(len(state.kernel)).repeat(len(sizes))
    return replace(state.select(copies), kernel=torch.cat(kernels))


def refine_kernel(blurred: Tensor, sharp: Tensor, kernel: np.ndarray, noise: float) -> np.ndarray:
    """One more round of each kind, from a better sharp image. The kernel keeps its shape."""
    window = (..., *busiest(blurred, REGION))
    radius = max(kernel.shape) // 2
    pyramid = Pyramid(blurred[window], blurred.new_tensor(noise), radius + 1)
    state = replace(
        pyramid.enter(1),
        sharp=pyramid.view(sharp[window], 1),
        kernel=squared([kernel], 2 * radius + 1).to(blurred),
        rounds=1,
    )
    refined = (
        centred(refine_with_l0_edges(after_rounds(1, state)).kernel, radius)[0, 0].cpu().numpy()
    )
    taps = (slice(radius - n // 2, radius + n // 2 + 1) for n in kernel.shape)
    return psf.normalised(refined[tuple(taps)])
