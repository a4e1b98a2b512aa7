"""Proposing a blur, with the features by which the judge weighs it."""

from dataclasses import dataclass, replace
from math import asinh, ceil, log

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from unmar.blind.defocus import rounded
from unmar.blind.field import tilted_field
from unmar.blind.kernel import (
    VIEW,
    Estimate,
    detailed_kernel,
    estimate_kernel,
    largest_radius,
    rough_kernel,
    weighed,
)
from unmar.blind.light import select_gamma
from unmar.blind.regions import REGION, SMALLEST_SIDE, busiest
from unmar.blind.roll import Motion, rolled_field, steady_motion
from unmar.blind.streaks import find_streaks, repeated_trail
from unmar.damage import Blur, Compression, Noise, VaryingBlur
from unmar.damage.noise import VISIBLE_NOISE
from unmar.diagnosis.inspector import inspect, to_level
from unmar.diagnosis.judge import QUESTIONS
from unmar.diagnosis.loupe import log_odds_of_blur
from unmar.operators.gamma import GAMMA
from unmar.operators.psf import spread
from unmar.priors import Hint, load_prior

# Below these log odds from the inspector, a search would not be worth its time.
_WORTH_A_SEARCH, _WORTH_A_LOOK, _WORTH_A_WIDE_SEARCH = -2.0, -4.0, -1.0
# A kernel with a smaller standard deviation, in pixels, is a lens's ordinary softness.
_LEAST_SPREAD = 0.8
_LEAST_NOISE = 0.003
# The most searches for one kernel, if the inspector sees blur and the camera did not roll.
_TRIES = 3
# A view is searched if it is at least this much smaller than the image, and its kernel is used if
# that has at least this standard deviation in the view's pixels.
_LEAST_ZOOM, _WELL_SEEN = 2.4, 2.2
# A kernel of this standard deviation at full size needs no reduced view.
_SHORT = 8
# The judge allows for close-ups that are soft by nature. No lens is soft in so wide a view, so a
# kernel that was found there is given these log odds more.
_IN_A_WIDE_VIEW = 1.4
# The networks take the trails of lamps for sharp lines. Below the first of these log odds they may
# have been fooled, and a trail that is found stands for the second. Above it, they do better.
_FOOLED, _SEEN_IN_TRAILS = 1.0, 6.0
# The trail must explain the spectrum this much better than no blur, and than a soft lens.
_TRAILS_GAINS = 0.5, 0.15
# An image is reduced until its kernel has about this area and this length, or less.
_FULL_SIZE_AREA, _FULL_SIZE_LENGTH = 400, 60
# Motion is sought in a view whose shorter side is at most about this long.
_MOTION_SIDE = 560


@dataclass(frozen=True)
class Subject:
    """The image to examine, and what else is wrong with it.

    It `is_enlarged` if it holds the samples of an enlargement, and `is_resized` if the result
    will be larger than it for that or any other reason.
    """

    image: Tensor
    noise: Noise
    compression: Compression | None
    is_enlarged: bool = False
    is_resized: bool = False

    def reduced(self, times: int) -> Subject:
        if times == 1:
            return self
        noise = Noise(self.noise.as_white / times)
        return replace(self, image=F.avg_pool2d(self.image, times), noise=noise, compression=None)

    def cleaned(self, side: int) -> tuple[Tensor, float]:
        """Its busiest region without any grain, and the white noise that is left."""
        region, noise = self.image[(..., *busiest(self.image, side))], self.noise
        if noise.is_white or self.is_enlarged or noise.std <= VISIBLE_NOISE:
            return region, max(noise.as_white, _LEAST_NOISE)
        jpeg_error = self.compression.typical_error if self.compression else 0
        region = load_prior().refine(
            region, noise.std, Hint.of_camera(region, noise.grain, jpeg_error)
        )
        return region, max(noise.remnant, _LEAST_NOISE)


def find_blur(
    subject: Subject, seen: float, view: int, is_stated: bool
) -> tuple[Blur | None, list[float]]:
    """`seen` is the inspector's log odds of blur, in a view that is `view` times smaller."""
    traced = None if seen > _FOOLED or subject.is_resized else _traced(subject)
    seen = _SEEN_IN_TRAILS if traced else seen
    features = [seen / 4, to_level(subject.noise.std) / 2]
    if seen < _WORTH_A_LOOK and not is_stated:
        return None, _padded(features)
    times = ceil(min(subject.image.shape[-2:]) / _MOTION_SIDE)
    motion = steady_motion(subject.reduced(times).image)
    features += [asinh(motion.moving), asinh(2 * motion.rolling)]
    if seen < _WORTH_A_SEARCH and not (is_stated or motion.may_roll):
        return None, _padded(features)

    long = None if traced else _long_kernel(subject)
    features[0] += bool(long) * _IN_A_WIDE_VIEW / 4
    tries = _TRIES if seen > 0 and not motion.may_roll else 1
    blur, estimate = (_blur(traced), traced) if traced else _uniform(subject, long, tries)
    if not (subject.is_resized or traced):
        blur, estimate = _varying(subject, blur, estimate, motion, times)
    # A long kernel is judged at the size at which it was found.
    longest, shortest = (each / (long[1] if long else 1) for each in _spreads(blur))
    features += [1, asinh(5 * estimate.spectral_gain), asinh(5 * estimate.sparsity_gain)]
    features += [min(estimate.log_error_ratio, 1), log(longest + 0.3), log(shortest + 0.3)]
    features += [asinh(20 * estimate.shape_gain), blur.gamma != 1, estimate.rolls]
    if not traced:
        # At half size a lens's softness and the grain have mostly gone, and blur shows better.
        views = (subject.reduced(times).image for times in (view, 2 * view))
        features += [(log_odds_of_blur(image) - seen) / 4 for image in views]
    return blur, _padded(features)


def with_gamma(given: Blur, subject: Subject) -> Blur:
    """A kernel that the user gave acts on light, if the picture is a camera's and agrees."""
    is_camera, side = subject.noise.is_from_camera, min(*subject.image.shape[-2:], REGION)
    can_tell = side >= max(SMALLEST_SIDE, *given.psf.shape) and given.psf.min() >= 0
    if not (can_tell and (is_camera or subject.compression)):
        return given
    found = select_gamma(*subject.cleaned(REGION), Estimate(given.psf, 0, 0, 0, 0), is_camera)
    return replace(given, gamma=found.gamma)


def is_visible(blur: Blur | None, least: float = _LEAST_SPREAD) -> bool:
    return blur is not None and _spreads(blur)[0] >= least


def _traced(subject: Subject) -> Estimate | None:
    """The trail that several lamps left, if the rest of the picture is blurred like it."""
    region = subject.image[(..., *busiest(subject.image, REGION))]
    if (trail := repeated_trail(find_streaks(region, 2 * largest_radius(region) + 1))) is None:
        return None
    read = weighed(trail, *subject.cleaned(REGION))
    fits = read.spectral_gain > _TRAILS_GAINS[0] and read.shape_gain > _TRAILS_GAINS[1]
    return replace(read, gamma=GAMMA) if fits and read.shape_gain + read.sparsity_gain > 0 else None


def _uniform(
    subject: Subject, long: tuple[np.ndarray, float] | None, tries: int
) -> tuple[Blur, Estimate]:
    """One kernel for the whole image."""
    times = 1
    if long:
        rough, zoom = long
        area, length = zoom**2 / np.square(rough).sum(), zoom * 12**0.5 * spread(rough)[0]
        excess = max((area / _FULL_SIZE_AREA) ** 0.5, length / _FULL_SIZE_LENGTH)
        times = min(max(round(excess), 1), int(zoom))
    region, level = subject.reduced(times).cleaned(2 * REGION)
    if long:
        estimate = detailed_kernel(region, level, rough, zoom / times)
    else:
        estimate = estimate_kernel(region, level, tries)
    if not subject.is_resized:
        # Reducing a camera's file erases the grain that would show where it came from.
        is_jpeg = subject.compression is not None
        is_camera = subject.noise.is_from_camera or (is_jpeg and times > 1)
        estimate = select_gamma(region, level, estimate, is_camera, is_jpeg)
        estimate = replace(estimate, psf=rounded(estimate.psf))
    return replace(_blur(estimate).magnified(times), reduction=times), estimate


def _long_kernel(subject: Subject) -> tuple[np.ndarray, float] | None:
    """The kernel in the smallest view that shows it well, and how much smaller that view is."""
    image = subject.image
    zoom = min(image.shape[-2:]) / VIEW[0]
    while zoom >= _LEAST_ZOOM:
        window = image[(..., *busiest(image, ceil(zoom * VIEW[1])))]
        view = F.interpolate(window, scale_factor=1 / zoom, mode="bicubic", antialias=True)
        if inspect(view.clamp(0, 1)).blur > _WORTH_A_WIDE_SEARCH:
            rough = rough_kernel(view, subject.noise.as_white / zoom)
            if (length := spread(rough)[0]) >= _WELL_SEEN:
                return rough, zoom
            if length * zoom < _SHORT:
                return None
        zoom /= 2
    return None


def _varying(
    subject: Subject, blur: Blur, estimate: Estimate, motion: Motion, times: int
) -> tuple[Blur, Estimate]:
    """A field of kernels, if one explains the image better."""

    def scaled(times: int) -> tuple[Tensor, float, np.ndarray]:
        small = subject.reduced(times)
        # Told of as much noise as the search for one kernel is, the network shortens a sweep.
        level = max(0.7 * small.noise.std, _LEAST_NOISE)
        return small.image, level, blur.magnified(1 / times).psf

    frame = tuple(subject.image.shape[-2:])
    if motion.may_roll and (rolled := rolled_field(*scaled(times), motion)):
        field, estimate = rolled
        return VaryingBlur.of(field, frame, _blur(estimate)).magnified(times), estimate
    times = blur.reduction
    if not blur.can_be_refitted or (tilted := tilted_field(*scaled(times))) is None:
        return blur, estimate
    varying = VaryingBlur.of(tilted, frame, blur).magnified(times)
    return replace(varying, reduction=times), estimate


def _blur(estimate: Estimate) -> Blur:
    doubt, traced = estimate.log_error_ratio, estimate.traced
    return Blur(estimate.psf, estimate.gamma, "unknown", True, doubt, traced=traced)


def _spreads(blur: Blur) -> tuple[float, float]:
    """Along and across the kernel, on average over the frame."""
    kernels = blur.psf[None] if blur.kernels is None else np.concatenate(list(blur.kernels))
    longest, shortest = np.mean([spread(kernel) for kernel in kernels], 0)
    return float(longest), float(shortest)


def _padded(features: list[float]) -> list[float]:
    return features + [0] * (QUESTIONS["blur"] - len(features))
