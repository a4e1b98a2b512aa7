"""Checking what the user passes to `restore` and `identify`, before any work is done."""

from unmar.inputs.images import Source, array, like, picture, plane
from unmar.inputs.kernels import check_psf, is_shape, psf, psfs, shaped_psf
from unmar.inputs.masks import check_mask, inside, is_box, mask, region
from unmar.inputs.values import (
    amounts,
    detector,
    device,
    kinds,
    noise,
    saved_operator,
    scale,
    whole_number,
)

__all__ = [
    "Source",
    "amounts",
    "array",
    "check_mask",
    "check_psf",
    "detector",
    "device",
    "inside",
    "is_box",
    "is_shape",
    "kinds",
    "like",
    "mask",
    "noise",
    "picture",
    "plane",
    "psf",
    "psfs",
    "region",
    "saved_operator",
    "scale",
    "shaped_psf",
    "whole_number",
]
