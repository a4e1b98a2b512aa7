"""The interface between image priors and the methods that use them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Hint:
    """Where the error in an image came from, when it is a data step's and not white noise.

    `correction` is what that step changed. `kinds` names the damage, `noise` is the
    measurement's noise level, and `estimated` says that the blur kernel may be somewhat wrong.
    """

    correction: Tensor
    kinds: frozenset[str]
    noise: float
    estimated: bool = False


class Prior(ABC):
    """What clean images look like. Images are (batch, 1 or 3, height, width), on [0, 1]."""

    name = "custom"

    @abstractmethod
    def denoise(self, x: Tensor, sigma: float) -> Tensor:
        """The mean of the clean image, given x = clean + white Gaussian noise of that sigma."""

    def refine(self, x: Tensor, sigma: float, hint: Hint) -> Tensor:
        """Like `denoise`, for priors that can use a hint about the error."""
        return self.denoise(x, sigma)
