"""Proposing a blur, with the features by which the judge weighs it."""

from math import asinh, log

from torch import Tensor

from unmar.blind.kernel import estimate_kernel
from unmar.blind.light import select_gamma
from unmar.blind.regions import REGION, busiest
from unmar.damage import Blur, Compression, Noise
from unmar.damage.noise import VISIBLE_NOISE
from unmar.diagnosis.inspector import to_level
from unmar.operators.psf import spread
from unmar.priors import Hint, load_prior

# Below these log odds from the inspector, the kernel search would not be worth its time.
_WORTH_A_SEARCH = -2.0
# A kernel with a smaller standard deviation, in pixels, is a lens's ordinary softness.
_LEAST_SPREAD = 0.8
_LEAST_NOISE = 0.003


def find_blur(
    image: Tensor,
    seen: float,
    noise: Noise,
    compression: Compression | None,
    is_stated: bool,
    is_enlarged: bool,
    is_resized: bool,
) -> tuple[Blur | None, list[float]]:
    """`seen` is the inspector's log odds of blur."""
    features = [seen / 4, to_level(noise.std) / 2]
    if seen < _WORTH_A_SEARCH and not is_stated:
        return None, [*features, *[0] * 6]
    region, level = image[(..., *busiest(image, 2 * REGION))], noise.as_white
    if not (noise.is_white or is_enlarged) and noise.std > VISIBLE_NOISE:
        hint = Hint.of_camera(region, noise.grain, compression.typical_error if compression else 0)
        region, level = load_prior().refine(region, noise.std, hint), noise.remnant
    level = max(level, _LEAST_NOISE)
    estimate = estimate_kernel(region, level)
    if not is_resized:
        estimate = select_gamma(region, level, estimate, noise.is_from_camera)
    longest, shortest = spread(estimate.psf)
    features += [1, asinh(5 * estimate.spectral_gain), asinh(5 * estimate.sparsity_gain)]
    features += [min(estimate.log_error_ratio, 1), log(longest + 0.3), log(shortest + 0.3)]
    found = Blur(
        estimate.psf, estimate.gamma, estimated=True, log_error_ratio=estimate.log_error_ratio
    )
    return found, features


def is_visible(blur: Blur | None) -> bool:
    return blur is not None and spread(blur.psf)[0] >= _LEAST_SPREAD
