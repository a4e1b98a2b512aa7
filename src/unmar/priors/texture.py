"""The network that adds plausible texture to a smooth restoration."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from unmar.networks.precision import mixed_precision
from unmar.networks.unet import UNet, high_pass
from unmar.priors.network import DESCRIPTORS, Denoiser

# The typical size of the detail that a restoration lacks.
DETAIL = 0.03
_BANDS, _TAPS, _EMBEDDING = 6, 7, 16


class TextureNetwork(nn.Module):
    """Sharpens an image, and adds bands of filtered noise, each with a map of its strength.

    `image` is (batch, 3, height, width), `noise` is (batch, 1, height, width) with a standard
    deviation of up to `DETAIL`, and `context` is the denoiser's. A network that had to carry the
    noise to its output by itself would learn to ignore it.
    """

    def __init__(self, widths: tuple[int, ...] = (48, 96, 128), blocks: int = 1) -> None:
        super().__init__()
        self.sharpen = Denoiser(widths, blocks)
        self.embed = nn.Sequential(nn.Linear(DESCRIPTORS, _EMBEDDING), nn.SiLU())
        self.strengths = UNet(7, _BANDS, (24, 32), 1, _EMBEDDING)
        self.filters = nn.Parameter(torch.randn(_BANDS, _TAPS**2) / _TAPS)

    def forward(self, image: Tensor, noise: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        """The sharpened image and the grain, which are to be added."""
        sigma = image.new_full([len(image)], DETAIL)
        sharp = self.sharpen(image, sigma, noise.expand_as(image), context)
        fine = torch.asinh(high_pass(image) / 0.004)
        inputs = torch.cat([4 * image - 2, fine, fine.abs().mean(1, keepdim=True)], 1)
        with mixed_precision(image.device, also_cpu=True):
            strengths = self.strengths(inputs, self.embed(context)).float()
        filters = (self.filters - self.filters.mean(1, keepdim=True)).view(-1, 1, _TAPS, _TAPS)
        bands = F.conv2d(noise, filters, padding="same")
        return sharp, (0.1 * F.softplus(2 * strengths) * bands).sum(1, keepdim=True)
