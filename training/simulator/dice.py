"""Random numbers for a batch: one for each image, on the batch's device."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


@dataclass(frozen=True)
class Dice:
    """Each number has the shape (count, channels, 1, 1), so that it broadcasts over `like`."""

    rng: np.random.Generator
    like: Tensor

    def uniform(self, low: float, high: float, channels: int = 1) -> Tensor:
        return self.sent(self.rng.uniform(low, high, (len(self.like), channels, 1, 1)))

    def sent(self, values: np.ndarray) -> Tensor:
        """Values on the batch's device, without waiting for the work that is queued there."""
        return torch.from_numpy(values).to(self.like.dtype).to(self.like.device, non_blocking=True)

    def shared(self, drawn: np.ndarray) -> Tensor:
        """A few square drawings, turned and repeated until each image has one."""
        planes = self.sent(drawn)[:, None]
        turned = torch.cat([planes.rot90(turns, (2, 3)) for turns in range(4)])
        return turned[torch.arange(len(self.like), device=planes.device) % len(turned)]

    def log_uniform(self, low: float, high: float) -> Tensor:
        return self.uniform(np.log(low), np.log(high)).exp()

    def chance(self, share: float) -> Tensor:
        return self.uniform(0, 1) < share

    def white_noise(self, channels: int) -> Tensor:
        device, (count, _, height, width) = self.like.device, self.like.shape
        generator = torch.Generator(device).manual_seed(int(self.rng.integers(2**62)))
        return torch.randn(count, channels, height, width, generator=generator, device=device)

    def sometimes(
        self, share: float, change: Callable[[Dice, Tensor], Tensor], x: Tensor
    ) -> Tensor:
        """x, with that share of its images changed."""
        return self.where(self.chance(share), change, x)

    def where(self, chosen: Tensor, change: Callable[[Dice, Tensor], Tensor], x: Tensor) -> Tensor:
        """x, with the chosen images changed. The others cost nothing."""
        indices = chosen.flatten().nonzero()[:, 0]
        if not len(indices):
            return x
        part = x[indices]
        return x.index_copy(0, indices, change(Dice(self.rng, part), part))
