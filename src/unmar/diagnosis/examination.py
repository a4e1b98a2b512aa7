"""Weighing the evidence for each kind of damage, and estimating its parameters."""

from math import ceil, inf

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from unmar.blind.kernel import Estimate, estimate_kernel
from unmar.blind.light import select_gamma
from unmar.blind.noise import deblurring_noise, estimate_noise
from unmar.blind.regions import REGION, SMALLEST_SIDE, busiest, flat_share, has_outlines, is_drawn
from unmar.damage import KINDS, Blur, Compression, Enlargement, Missing, Noise, Shrinking, in_order
from unmar.diagnosis.blur import blur_log_odds
from unmar.diagnosis.camera_noise import camera_noise
from unmar.diagnosis.enlargement import find_enlargement
from unmar.diagnosis.findings import Diagnosis, KnownDamage
from unmar.diagnosis.jpeg import find_compression
from unmar.diagnosis.mask import SUREST_SCRATCH, find_missing
from unmar.errors import InputError
from unmar.operators import Mask
from unmar.operators.psf import spread

# The classifier was trained on even odds. Most photographs are sharp, and a false alarm does harm.
_BLUR_PRIOR = -1.5
# A soft sky looks blurred, and holds nothing to estimate a kernel from.
_FEATURELESS = -20
# How the kernel's gain in sparsity changes the classifier's log odds.
_MOST_SUPPORT = 2.5
_SUPPORT = [-0.3, -0.08, 0.05, 0.25], [-_MOST_SUPPORT, 0, 0, _MOST_SUPPORT]
# Drawings have hard-edged patches of one colour by design.
_DRAWING_DOUBT = 15
_LEAST_SPREAD = 0.8
# Softness that disappears when a photograph is shown this large is not damage.
_VIEWING_SIDE = 2048


def diagnose(
    image: Tensor,
    told: KnownDamage,
    stored: Compression | None = None,
    hidden: np.ndarray | None = None,
) -> Diagnosis:
    """Examine an image (1, channels, height, width), undoing the outermost damage first.

    `stored` is the compression of the file that it came from, and `hidden` is true where that
    is transparent.
    """
    odds = {kind: told.log_odds(kind) for kind in KINDS}
    marks = told.stages.find(Missing)
    missing = marks.mask if marks else None
    if missing is None and odds["missing"] > -inf:
        found, evidence = find_missing(image[0].cpu().numpy(), hidden)
        if evidence > 0 and is_drawn(image):
            evidence -= SUREST_SCRATCH + _DRAWING_DOUBT
        elif flat_share(image) > 0.3:
            evidence -= _DRAWING_DOUBT
        odds["missing"] = told.log_odds("missing", evidence)
        if odds["missing"] > 0 and not found.any():
            raise InputError("found no missing pixels; mark them in a mask")
        missing = found if odds["missing"] > 0 else None
    known = None if missing is None else torch.from_numpy(~missing).to(image.device)
    image = image if known is None else Mask(known).guess(image)
    noise = estimate_noise(image, known) if told.noise is None else told.noise

    compression = told.stages.find(Compression) or stored
    if odds["jpeg"] > -inf and not told.stages.find(Compression):
        compression, evidence = find_compression(image, stored)
        odds["jpeg"] = told.log_odds("jpeg", evidence)
        if odds["jpeg"] > 0 and compression is None:
            raise InputError(
                "found no JPEG block grid; if it was resized since, give a noise level instead"
            )

    enlargement = told.stages.find(Enlargement)
    if odds["lowres"] > -inf and enlargement is None:
        enlargement, evidence = find_enlargement(image, noise, blocky=compression is not None)
        enlargement = enlargement if evidence > 0 else None
        if enlargement and enlargement.filter == "box" and is_drawn(image):
            # Pixel art and bar codes are made of squares.
            evidence = -_DRAWING_DOUBT
        odds["lowres"] = told.log_odds("lowres", evidence)
        enlargement = enlargement if odds["lowres"] > 0 else None
        if odds["lowres"] > 0 and enlargement is None and not told.stages.find(Shrinking):
            raise InputError(
                "found no sign of an earlier enlargement; give a scale, or treat it as blur"
            )

    stage = told.stages.find(Blur)
    if stage is None and odds["blur"] > -inf:
        recorded = image
        if enlargement:
            window = busiest(image, _VIEWING_SIDE)
            part = enlargement.cropped(window)
            recorded = part.source(image[(..., *window)], None if known is None else known[window])
        share = 0.0 if missing is None else float(missing.mean())
        is_alone = max(odds["lowres"], odds["missing"]) <= 0
        odds["blur"], blur = _find_blur(recorded, told, noise, compression, share, is_alone)
        if blur:
            stage = Blur(blur.psf, blur.gamma, told.boundary, True, blur.log_error_ratio)
    camera = Noise(noise)
    if told.noise is None and all(odds[kind] <= 0 for kind in KINDS if kind != "jpeg"):
        camera = camera_noise(image[(..., *busiest(image, 2 * REGION))], noise)
    marks = marks or (None if missing is None else Missing(missing, estimated=True))
    jpeg = compression if odds["jpeg"] > 0 else None
    stages = in_order(told.stages.find(Shrinking), stage, enlargement, jpeg, marks)
    return Diagnosis(stages, camera, odds, compression)


def _find_blur(
    image: Tensor,
    told: KnownDamage,
    noise: float,
    compression: Compression | None,
    missing_share: float,
    is_alone: bool,
) -> tuple[float, Estimate | None]:
    if min(image.shape[-2:]) < SMALLEST_SIDE:
        if told.log_odds("blur") == inf:
            raise InputError(f"a blur kernel cannot be estimated under {SMALLEST_SIDE} px a side")
        return told.log_odds("blur", -inf), None
    reduction = min(
        ceil(max(image.shape[-2:]) / _VIEWING_SIDE), ceil(min(image.shape[-2:]) / REGION)
    )
    view = F.avg_pool2d(image, reduction)
    jpeg_error = compression.typical_error if compression and reduction == 1 else 0
    evidence = blur_log_odds(
        view[(..., *busiest(view, REGION))], noise / reduction, jpeg_error, missing_share
    )
    evidence += _BLUR_PRIOR if has_outlines(view) else _FEATURELESS
    if told.log_odds("blur", evidence + _MOST_SUPPORT) <= 0:
        return told.log_odds("blur", evidence), None
    region = image[(..., *busiest(image, 2 * REGION))]
    level = noise if told.noise is not None else deblurring_noise(region, noise)
    found = estimate_kernel(region, level)
    found = select_gamma(region, level, found) if is_alone else found
    # A texture that runs one way has the spectrum of shake, so only sharper edges count in favour.
    evidence += float(np.interp(found.sparsity_gain, *_SUPPORT))
    if spread(found.psf)[0] < _LEAST_SPREAD or found.advantage < -0.02:
        # The classifier saw softness, but no kernel explains it.
        evidence = min(evidence, -1.0)
    log_odds = told.log_odds("blur", evidence)
    return log_odds, found if log_odds > 0 else None
