"""Weighing the evidence for each kind of damage, and estimating its parameters."""

from math import ceil, inf

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from unmar.blind.blur import blur_log_odds
from unmar.blind.camera_noise import CameraNoise, camera_noise
from unmar.blind.enlargement import find_enlargement
from unmar.blind.findings import KINDS, Diagnosis, Told
from unmar.blind.jpeg import Compression, find_compression
from unmar.blind.kernel import Estimate, estimate_kernel
from unmar.blind.light import in_best_light
from unmar.blind.mask import SUREST_SCRATCH, find_missing
from unmar.blind.noise import deblurring_noise, estimate_noise
from unmar.blind.regions import REGION, SMALLEST_SIDE, busiest, flat_share, has_outlines, is_drawn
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
    image: Tensor, told: Told, stored: Compression | None = None, hidden: np.ndarray | None = None
) -> Diagnosis:
    """Examine an image (1, channels, height, width), undoing the outermost damage first.

    `stored` is the compression of the file that it came from, and `hidden` is true where that
    is transparent.
    """
    odds = {kind: told.weigh(kind) for kind in KINDS}
    missing = told.missing
    if missing is None and odds["missing"] > -inf:
        found, evidence = find_missing(image[0].cpu().numpy(), hidden)
        if evidence > 0 and is_drawn(image):
            evidence -= SUREST_SCRATCH + _DRAWING_DOUBT
        elif flat_share(image) > 0.3:
            evidence -= _DRAWING_DOUBT
        odds["missing"] = told.weigh("missing", evidence)
        if odds["missing"] > 0 and not found.any():
            raise InputError("found no missing pixels; mark them in a mask")
        missing = found if odds["missing"] > 0 else None
    known = None if missing is None else torch.from_numpy(~missing).to(image.device)
    image = image if known is None else Mask(known).guess(image)
    noise = estimate_noise(image, known) if told.noise is None else told.noise

    compression = told.compression or stored
    if odds["jpeg"] > -inf and told.compression is None:
        compression, evidence = find_compression(image, stored)
        odds["jpeg"] = told.weigh("jpeg", evidence)
        if odds["jpeg"] > 0 and compression is None:
            raise InputError(
                "found no JPEG block grid; if it was resized since, give a noise level instead"
            )

    enlargement = told.enlargement
    if odds["lowres"] > -inf and enlargement is None:
        enlargement, evidence = find_enlargement(image, noise, blocky=compression is not None)
        enlargement = enlargement if evidence > 0 else None
        if enlargement and enlargement.filter == "box" and is_drawn(image):
            # Pixel art and bar codes are made of squares.
            evidence = -_DRAWING_DOUBT
        odds["lowres"] = told.weigh("lowres", evidence)
        enlargement = enlargement if odds["lowres"] > 0 else None
        if odds["lowres"] > 0 and enlargement is None and told.scale == 1:
            raise InputError(
                "found no sign of an earlier enlargement; give a scale, or treat it as blur"
            )

    psf, gamma, doubt = told.psf, told.gamma, 0.0
    if psf is None and odds["blur"] > -inf:
        recorded = image
        if enlargement:
            window = busiest(image, _VIEWING_SIDE)
            part = enlargement.cropped((window[0].start, window[1].start))
            recorded = part.source(image[(..., *window)], None if known is None else known[window])
        share = 0.0 if missing is None else float(missing.mean())
        is_alone = max(odds["lowres"], odds["missing"]) <= 0
        odds["blur"], blur = _find_blur(recorded, told, noise, compression, share, is_alone)
        if blur:
            psf, gamma, doubt = blur.psf, blur.gamma, blur.doubt
    camera = CameraNoise(noise)
    if told.noise is None and all(odds[kind] <= 0 for kind in KINDS if kind != "jpeg"):
        camera = camera_noise(image[(..., *busiest(image, 2 * REGION))], noise)
    return Diagnosis(
        odds, camera.std, psf, missing, compression, enlargement, told.scale, camera, gamma, doubt
    )


def _find_blur(
    image: Tensor,
    told: Told,
    noise: float,
    compression: Compression | None,
    missing_share: float,
    is_alone: bool,
) -> tuple[float, Estimate | None]:
    if min(image.shape[-2:]) < SMALLEST_SIDE:
        if told.weigh("blur") == inf:
            raise InputError(f"a blur kernel cannot be estimated under {SMALLEST_SIDE} px a side")
        return told.weigh("blur", -inf), None
    reduction = min(
        ceil(max(image.shape[-2:]) / _VIEWING_SIDE), ceil(min(image.shape[-2:]) / REGION)
    )
    view = F.avg_pool2d(image, reduction)
    jpeg_error = compression.typical_error if compression and reduction == 1 else 0
    evidence = blur_log_odds(
        view[(..., *busiest(view, REGION))], noise / reduction, jpeg_error, missing_share
    )
    evidence += _BLUR_PRIOR if has_outlines(view) else _FEATURELESS
    if told.weigh("blur", evidence + _MOST_SUPPORT) <= 0:
        return told.weigh("blur", evidence), None
    region = image[(..., *busiest(image, 2 * REGION))]
    level = noise if told.noise is not None else deblurring_noise(region, noise)
    found = estimate_kernel(region, level)
    found = in_best_light(region, level, found) if is_alone else found
    # A texture that runs one way has the spectrum of shake, so only sharper edges count in favour.
    evidence += float(np.interp(found.sparsity_gain, *_SUPPORT))
    if spread(found.psf)[0] < _LEAST_SPREAD or found.advantage < -0.02:
        # The classifier saw softness, but no kernel explains it.
        evidence = min(evidence, -1.0)
    log_odds = told.weigh("blur", evidence)
    return log_odds, found if log_odds > 0 else None
