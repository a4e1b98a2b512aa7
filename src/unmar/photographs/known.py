"""What the user has said about one photograph's damage."""

from dataclasses import replace

import numpy as np
from scipy import ndimage
from torch import Tensor

from unmar import inputs
from unmar.damage import Blur, Missing, Shrinking, VaryingBlur, in_order
from unmar.diagnosis import KnownDamage
from unmar.errors import InputError
from unmar.files.encoding import Encoding
from unmar.options import Options


def known_damage(
    image: Tensor, encoding: Encoding, options: Options
) -> tuple[KnownDamage, np.ndarray | None]:
    """All but the painted mask, and that mask. NaN pixels count as missing."""
    known = options.saved or KnownDamage(options.kinds)
    saved, lost = known.stages.find(Blur), known.stages.find(Missing)
    if isinstance(saved, VaryingBlur) and saved.frame != image.shape[-2:]:
        raise InputError(
            f"the operator's blur varies over an image of {saved.frame[1]} x {saved.frame[0]} px, "
            "so it suits no other size"
        )
    kernel = saved.psf if saved else next(iter(options.psfs), None)
    taps, boundary = inputs.psf(kernel, tuple(image.shape[-2:])), options.boundary
    reused = lost.mask if lost and not lost.estimated else None
    painted = inputs.mask(reused if options.mask is None else options.mask, image)
    # One scan's scratches are not another's, so they are sought again unless they are here too.
    is_sought = bool(lost and known.kinds)
    lost = lost if lost and lost.estimated and _has_marks(image, lost.mask) else None
    known = known.adding(options.added)
    if painted is not None or (is_sought and "missing" not in options.added):
        known = known.leaving_open("missing")
    if encoding.invalid is not None:
        lost = Missing(encoding.invalid | (lost.mask if lost else False), estimated=True)
    stages = in_order(
        *known.stages.only({"jpeg", "lowres"}),
        None if taps is None else replace(saved or Blur(taps), psf=taps, boundary=boundary),
        lost,
        Shrinking(options.scale) if options.scale > 1 else None,
    )
    noise = inputs.noise(options.noise, encoding.unit)
    # With the noise as well, the user has stated the whole model. Only `fast` can deblur light.
    is_bare = taps is not None and not saved and noise is None and options.method == "fast"
    known = replace(known, bare_kernel=is_bare)
    return replace(known, stages=stages, noise=noise, boundary=boundary), painted


def _has_marks(image: Tensor, marked: np.ndarray) -> bool:
    """Whether the marked pixels are of one colour, which their neighbours are not."""
    if marked.shape != image.shape[-2:]:
        return False
    pixels, rim = image[0].cpu().numpy(), ndimage.binary_dilation(marked) & ~marked
    fill = np.median(pixels[:, marked], 1, keepdims=True)
    inside, around = (np.abs(pixels[:, part] - fill).mean() for part in (marked, rim))
    return bool(inside < 0.25 * around)
