"""Line 14 of Algorithm 1: choosing between the runs."""

from collections.abc import Sequence
from math import log

import numpy as np
from scipy.special import softmax
from skimage.metrics import structural_similarity
from torch import Tensor

from unmar.damage import Blur, Compression
from unmar.diagnosis import Diagnosis
from unmar.diagnosis.blur import is_visible
from unmar.diagnosis.jpeg import WORST_HARMLESS_QUALITY
from unmar.methods.ufodm.sampler import Run

# No residual counts as smaller than the rounding to 8 bits.
_LEAST_VARIANCE = 0.0012**2
# The bound is loose by an amount for each value that differs between operators, so a larger image
# does not make it surer. An image counts as this many values.
_EFFECTIVE_VALUES = 300
# The bound is looser for blur. A run that trails by more than this has a wrong kernel.
_BLUR_SLACK = 0.2
# The diagnosis may be wrong, so its log odds count only up to here.
_SUREST_PRIOR = 8
# An operator that was fitted until it does nothing wins only if it has no rival.
_NO_DAMAGE_IN_DISGUISE = -1e4


def evidence(y: Tensor, run: Run) -> float:
    """A lower bound on log p(y | operator) for each value of y, up to a constant.

    It is the likelihood of y given the result, less what the guidance cost. An operator that lets
    the run copy the input fits well, but pays for pulling the prior onto the noise and damage.
    """
    fit = sum(
        -share / 2 * log(float(residual.square().mean()) / share + _LEAST_VARIANCE)
        for residual, share in run.hypothesis.residuals(y, run.unguided)
        if share
    )
    return fit - run.divergence / y.numel()


def similarity(y: Tensor, run: Run) -> float:
    """SSIM between the measurement and the result put through the fitted operator."""
    seen, rendered = (x[0].cpu().numpy() for x in (y, run.hypothesis.render(run.image)))
    margins = [(0, 0), *((0, max(7 - n, 0)) for n in seen.shape[1:])]
    seen, rendered = (np.pad(x, margins, "edge") for x in (seen, rendered))
    return float(structural_similarity(seen, rendered, data_range=1, channel_axis=0))


def probabilities(
    runs: Sequence[Run], evidences: Sequence[float], diagnosis: Diagnosis
) -> list[float]:
    """Equation 10, with the diagnosis as the prior of the operators."""
    priors = np.array([_log_prior(run, diagnosis) for run in runs])
    kinds = [frozenset(run.hypothesis.name.split("+")) - {"none"} for run in runs]
    bounds = dict(zip(kinds, evidences, strict=True))
    # A dot is a kernel too, so blur's evidence is at least that of the same operator without it.
    lifted = [
        max(bound, min(bound + _BLUR_SLACK, bounds.get(each - {"blur"}, bound)))
        for each, bound in zip(kinds, evidences, strict=True)
    ]
    return softmax(priors + _EFFECTIVE_VALUES * np.array(lifted)).tolist()


def _log_prior(run: Run, diagnosis: Diagnosis) -> float:
    """The log odds against no damage. They are even for an operator of the user's."""
    stages = run.hypothesis.conclusion(run.image)[1]
    blur, jpeg = stages.find(Blur), stages.find(Compression)
    is_dot = blur and blur.estimated and not is_visible(blur)
    is_harmless = jpeg and jpeg.quality >= WORST_HARMLESS_QUALITY
    odds = [diagnosis.log_odds[kind] for kind in stages.kinds]
    if (is_dot or is_harmless) and min(odds) < 0:
        return _NO_DAMAGE_IN_DISGUISE
    return float(np.clip(odds, -_SUREST_PRIOR, _SUREST_PRIOR).sum())
