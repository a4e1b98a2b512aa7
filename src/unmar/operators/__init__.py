"""The ways an image gets damaged, as batched PyTorch operators with true adjoints."""

from unmar.operators import noise, psf
from unmar.operators.base import Chain, Operator
from unmar.operators.convolution import BOUNDARIES, Convolution
from unmar.operators.differences import Differences, Identity
from unmar.operators.field import KernelField
from unmar.operators.jpeg import Jpeg
from unmar.operators.mask import Mask
from unmar.operators.resize import Downsample, Resize

__all__ = [
    "BOUNDARIES",
    "Chain",
    "Convolution",
    "Differences",
    "Downsample",
    "Identity",
    "Jpeg",
    "KernelField",
    "Mask",
    "Operator",
    "Resize",
    "noise",
    "psf",
]
