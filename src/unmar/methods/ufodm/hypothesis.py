"""A candidate operator during a run: its guidance, and how its parameters are fitted."""

from abc import ABC, abstractmethod

import numpy as np
from torch import Tensor

from unmar.damage import Damage
from unmar.methods.ufodm.settings import Settings


class Hypothesis(ABC):
    """One operator H, with its current parameters and the measurement y."""

    name: str
    psf: np.ndarray | None = None

    @property
    @abstractmethod
    def has_unknowns(self) -> bool: ...

    @property
    def fitted_numbers(self) -> list[float]:
        return []

    def data_noise(self, y: Tensor, noise: float) -> float:
        """The noise in the data that guide the run, if the input y has that much."""
        return noise

    def residuals(self, y: Tensor, x: Tensor) -> list[tuple[Tensor, float]]:
        """What x leaves unexplained of the input y, in parts that may differ in their noise.

        Each comes with the share of y's dimensions in which it lies.
        """
        return [(y - self.render(x), 1.0)]

    @abstractmethod
    def start(self) -> Tensor:
        """y, enlarged or filled."""

    @abstractmethod
    def correction(self, x: Tensor, variance: float, noise: float) -> Tensor:
        """How y moves an estimate of that variance: H' (H H' + noise^2 / variance)^-1 (y - H x)."""

    @abstractmethod
    def render(self, x: Tensor) -> Tensor:
        """H x, in the input's pixels."""

    @abstractmethod
    def refitted(
        self, x: Tensor, noise: float, settings: Settings, rng: np.random.Generator
    ) -> Hypothesis: ...

    @abstractmethod
    def conclusion(self, x: Tensor) -> tuple[Tensor, Damage]:
        """The image to return, and the damage, if this hypothesis wins."""
