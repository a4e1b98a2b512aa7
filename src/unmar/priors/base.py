"""The interface between image priors and the methods that use them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from unmar.errors import InputError


@dataclass(frozen=True)
class Hint:
    """Where the error in an image came from, when it is a data step's and not white noise.

    `correction` is what that step changed. `kinds` names the damage, `noise` is the
    measurement's noise level, and `estimated` says that the blur kernel may be somewhat wrong.
    A `grain` says that the error is a camera's noise: clipped at black and white, and smoothed by
    a Gaussian of that many pixels.
    """

    correction: Tensor
    kinds: frozenset[str]
    noise: float
    estimated: bool = False
    grain: float | None = None
    is_quick: bool = False

    @classmethod
    def of_camera(cls, x: Tensor, grain: float, jpeg_error: float) -> Hint:
        """For a camera's noise in x, and the typical error of any JPEG compression after it."""
        kinds = frozenset({"jpeg"} if jpeg_error else ())
        return cls(torch.zeros_like(x), kinds, jpeg_error, grain=grain)


class Prior(ABC):
    """What clean images look like. Images are (batch, 1 or 3, height, width), on [0, 1]."""

    name = "custom"
    # Whether images may be flipped and transposed first. A model of upright faces would suffer.
    turns_freely = False

    @abstractmethod
    def denoise(self, x: Tensor, sigma: float) -> Tensor:
        """The mean of the clean image, given x = clean + white Gaussian noise of that sigma."""

    def refine(self, x: Tensor, sigma: float, hint: Hint) -> Tensor:
        """Like `denoise`, for priors that can use a hint about the error."""
        return self.denoise(x, sigma)


def check_input(x: Tensor, sigma: float) -> None:
    if x.ndim != 4 or x.shape[1] not in (1, 3):
        raise InputError(f"expected (batch, 1 or 3, height, width), got {tuple(x.shape)}")
    if not sigma > 0:
        raise InputError(f"sigma must be positive, not {sigma}")
