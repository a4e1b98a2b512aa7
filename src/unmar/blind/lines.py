"""How likely each straight motion is in a patch, as in Sun et al. (2015).

One patch seldom settles it: beside a single edge, any motion along the edge fits. The patches of
a picture are therefore combined, and each says only how likely every line is.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from unmar.networks.precision import mixed_precision
from unmar.networks.unet import high_pass

PATCH, LONGEST = 64, 20
_LAGS = 2 * LONGEST + 1


class LineNetwork(nn.Module):
    """From grey patches (count, 1, PATCH, PATCH) to log probabilities (count, 1, rows, columns).

    Those are for lines that go from -LONGEST to LONGEST px down, and as far across.
    `usual` holds the log of their mean over the examples, which is the prior that they include.
    """

    usual: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.head = nn.Conv2d(2, 32, 6, stride=2, padding=2)
        self.trunk = nn.Sequential(
            *(nn.ReLU(), nn.Conv2d(32, 48, 4, 2, 1), nn.ReLU(), nn.Conv2d(48, 48, 3, padding=1)),
            *(nn.ReLU(), nn.Conv2d(48, 96, 4, 2, 1), nn.ReLU(), nn.Conv2d(96, 96, 3, padding=1)),
        )
        self.guess = nn.Sequential(nn.Linear(192, 128), nn.SiLU(), nn.Linear(128, 4 * 11 * 11))
        self.lags = nn.Sequential(
            *(nn.Conv2d(8, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 16, 3, padding=1), nn.ReLU())
        )
        self.tail = nn.Conv2d(16, 1, 3, padding=1)
        self.register_buffer("usual", torch.zeros(_LAGS, _LAGS))
        self.to(memory_format=torch.channels_last)

    def forward(self, patches: Tensor) -> Tensor:
        patches = patches - patches.mean((2, 3), keepdim=True)
        patches = patches / (patches.std((2, 3), keepdim=True) + 0.02)
        inputs = torch.cat([patches, torch.asinh(high_pass(patches) / 0.05)], 1)
        echoes = _echoes(patches)
        with mixed_precision(patches.device, also_cpu=True):
            maps = self.trunk(self.head(inputs)).flatten(2).float()
            guess = self.guess(torch.cat([maps.mean(2), maps.amax(2)], 1)).view(-1, 4, 11, 11)
            guess = F.interpolate(guess.float(), _LAGS, mode="bilinear", align_corners=True)
            logits = guess[:, :1] * 4 + self.tail(self.lags(torch.cat([guess, echoes], 1))).float()
        logits = logits + logits.flip(2, 3)
        return logits.flatten(1).log_softmax(1).view_as(logits)


def _echoes(patches: Tensor) -> Tensor:
    """Cepstra at three floors, and each lag's length. A line leaves a dip at its own lag."""
    taper = torch.hann_window(PATCH, device=patches.device).sqrt()
    power = torch.fft.rfft2(patches * taper[:, None] * taper, norm="ortho").abs().square()
    floors = patches.new_tensor([1e-4, 2e-3, 4e-2])[:, None, None]
    cepstra = torch.fft.irfft2((power + floors).log()).roll((LONGEST, LONGEST), (2, 3))
    lags = torch.linspace(-2, 2, _LAGS, device=patches.device)
    length = torch.hypot(lags[:, None], lags).expand(len(patches), 1, -1, -1)
    return torch.cat([torch.asinh(cepstra[..., :_LAGS, :_LAGS] / 0.02), length], 1)
