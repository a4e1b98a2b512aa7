"""Noise."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Noise:
    """Variance std^2 (1 + slope (2 x - 1)) at brightness x, smoothed over `grain` px."""

    std: float
    slope: float = 0.0
    grain: float = 0.0

    def evened(self, y: Tensor) -> Tensor:
        """The generalised Anscombe transform, after which the noise is `std` everywhere."""
        if not self.slope:
            return y
        return 0.5 + ((1 + self.slope * (2 * y - 1)).clamp_min(0).sqrt() - 1) / self.slope

    def unevened(self, x: Tensor) -> Tensor:
        """The inverse of `evened`, for the mean of noisy values."""
        return x + self.slope * ((x - 0.5) ** 2 + self.std**2) / 2 if self.slope else x
