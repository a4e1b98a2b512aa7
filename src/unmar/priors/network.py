"""The built-in prior's network."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from unmar.networks.precision import mixed_precision
from unmar.networks.unet import UNet, high_pass

_DATA_STD = 0.25
_EMBEDDING, DESCRIPTORS = 96, 10


class Denoiser(nn.Module):
    """Estimates a clean image from x = clean + error, with the input and output scaling of EDM.

    `x` and `correction` are (batch, 3, height, width), `sigma` is (batch,) and `context` is
    (batch, DESCRIPTORS). A zero correction
    and context mean white Gaussian noise of that sigma.
    """

    def __init__(self, widths: Sequence[int] = (48, 96, 128), blocks: int = 1) -> None:
        super().__init__()
        self.embed_sigma = nn.Linear(9, _EMBEDDING)
        self.embed_context = nn.Linear(DESCRIPTORS, _EMBEDDING, bias=False)
        self.embed = nn.Sequential(nn.SiLU(), nn.Linear(_EMBEDDING, _EMBEDDING), nn.SiLU())
        self.unet = UNet(9, 3, widths, blocks, _EMBEDDING)
        for unused_at_first in self.embed_context.weight, self.unet.head.weight[:, 6:]:
            nn.init.zeros_(unused_at_first)

    def forward(self, x: Tensor, sigma: Tensor, correction: Tensor, context: Tensor) -> Tensor:
        embedding = self.embed(self.embed_sigma(_waves(sigma)) + self.embed_context(context))
        sigma = sigma[:, None, None, None]
        spread = (sigma**2 + _DATA_STD**2).sqrt()
        # Faint noise is invisible at the image's scale, so detail also enters in units of sigma.
        detail = torch.cat([high_pass(x), correction], dim=1)
        inputs = torch.cat([(x - 0.5) / spread, 3 * torch.tanh(detail / (3 * sigma))], dim=1)
        with mixed_precision(x.device, also_cpu=True):
            output = self.unet(inputs, embedding).float()
        return 0.5 + (_DATA_STD / spread) ** 2 * (x - 0.5) + sigma * _DATA_STD / spread * output


def _waves(sigma: Tensor) -> Tensor:
    level = (sigma.log()[:, None] + 2.5) / 2
    angles = level * torch.arange(1, 5, device=sigma.device)
    return torch.cat([level, angles.sin(), angles.cos()], dim=1)
