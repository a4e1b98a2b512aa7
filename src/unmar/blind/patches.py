"""Patches from all over a picture, each deconvolved with a kernel of its own."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from torch import Tensor

from unmar.blind.kernel_network import DeconvolutionState
from unmar.blind.pyramid import Pyramid


@dataclass(frozen=True)
class Patches:
    """A lattice of squares of `side` px, which start at these rows and columns of a frame."""

    tops: list[int]
    lefts: list[int]
    side: int
    frame: tuple[int, ...]

    @classmethod
    def over(cls, frame: tuple[int, ...], side: int, most: int) -> Patches:
        """As many as fit with little overlap, and at most `most` each way."""
        counts = [min(max(round(n / side + 0.3), 2), most) for n in frame]
        tops, lefts = (
            np.linspace(spare := max(n / count - side, 0) / 2, n - side - spare, count)
            for n, count in zip(frame, counts, strict=True)
        )
        return cls(tops.astype(int).tolist(), lefts.astype(int).tolist(), side, tuple(frame))

    @property
    def places(self) -> Tensor:
        """(count, 2): the row and column of each one's middle, from the frame's middle."""
        corners = torch.tensor([*product(self.tops, self.lefts)])
        return corners + (self.side - torch.tensor(self.frame)) / 2

    def cut(self, image: Tensor) -> Tensor:
        corners = product(self.tops, self.lefts)
        return torch.cat([image[..., a : a + self.side, b : b + self.side] for a, b in corners])

    def state(self, image: Tensor, noise: float, kernels: Tensor) -> DeconvolutionState:
        """Blind deconvolution from these kernels. The patches are given one contrast, as a strip,
        so that faint ones stay faint."""
        strip = self.cut(image).transpose(0, 1).flatten(1, 2)[None]
        whole = Pyramid(strip, image.new_tensor(noise), 1).enter(1)
        blurred = whole.blurred.reshape(-1, 1, self.side, self.side)
        noises, kernels = (
            x.to(image).expand(len(blurred), -1, -1, -1) for x in (whole.noise, kernels)
        )
        return DeconvolutionState(blurred, noises, blurred, kernels, 1)
