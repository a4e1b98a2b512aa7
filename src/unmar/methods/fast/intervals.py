"""Per-pixel intervals, from a network that learned the whole method's real errors.

It was trained on blind restorations, so the error of an estimated kernel or mask is included.
"""

from math import log

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from unmar.damage import KINDS, Blur, Compression, Enlargement
from unmar.methods.base import Job
from unmar.methods.fast.mean import Mean
from unmar.networks import weights
from unmar.networks.unet import UNet, high_pass
from unmar.operators.psf import spread

_CONTEXT, _EMBEDDING = 13, 32
_USUAL_ERROR = 0.02


class ErrorNetwork(nn.Module):
    """How far the truth may lie below and above each value (2.5% each way), and its RMS error.

    `stretch` is a log factor for each `group` of damage, fitted on held-out images.
    """

    stretch: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Sequential(
            nn.Linear(_CONTEXT, _EMBEDDING), nn.SiLU(), nn.Linear(_EMBEDDING, _EMBEDDING), nn.SiLU()
        )
        # It is shallow so that it sees less than a training crop, and behaves alike on images.
        self.unet = UNet(17, 9, (24, 24), 1, _EMBEDDING)
        self.direct = nn.Linear(10, 3)
        nn.init.zeros_(self.direct.weight)
        self.level = nn.Linear(_EMBEDDING, 3)
        self.register_buffer("stretch", torch.zeros(5))

    def forward(self, maps: Tensor, context: Tensor) -> Tensor:
        """(batch, 13, height, width) and (batch, 13) to (3, batch, 3, height, width)."""
        image, first, earlier, change, known = maps.split(3, 1)
        differences = torch.cat([image - first, 4 * (image - earlier), change], 1)
        details = torch.cat([differences, high_pass(image), _slope(image)], 1).unflatten(1, (5, 3))
        # Errors follow the local strength of each kind of detail far more than its pattern.
        power = details.square().mean(2)
        wider = F.avg_pool2d(power, 5, 1, 2, count_include_pad=False)
        strengths = (torch.cat([power, wider], 1) + 1e-5).log() / 4 + 2
        signed = torch.asinh(details[:, 3] / 0.01) / 2
        embedding = self.embed(context)
        logs = self.unet(torch.cat([2 * image - 1, signed, strengths, known], 1), embedding)
        level = self.level(embedding) + self.stretch[group(context), None]
        logs = logs.unflatten(1, (3, 3)) + level[..., None, None, None]
        logs = logs + self.direct(strengths.movedim(1, -1)).movedim(-1, 1)[:, :, None]
        return _USUAL_ERROR * logs.clamp_max(4).exp().transpose(0, 1)


def group(context: Tensor) -> Tensor:
    """The index in `KINDS` of the damage that costs most, or 4 if there is none."""
    return (context[:, :5] * context.new_tensor([5, 2, 4, 3, 1])).argmax(1)


def _slope(x: Tensor) -> Tensor:
    x = F.pad(x, (1, 1, 1, 1), mode="replicate")
    return (
        torch.hypot(x[..., 2:, 1:-1] - x[..., :-2, 1:-1], x[..., 1:-1, 2:] - x[..., 1:-1, :-2]) / 2
    )


def evidence(job: Job, mean: Mean) -> tuple[Tensor, Tensor]:
    """The network's two inputs. The maps are the result, the `features`, and the known pixels."""
    diagnosis, x, (first, earlier, change) = job.diagnosis, mean.image, mean.features
    known = diagnosis.known(x)
    known = torch.ones_like(x[:, :1]) if known is None else known[None, None].to(x)
    planes = [plane.expand(-1, 3, -1, -1) for plane in (x, first, earlier, change)]
    maps = torch.cat([*planes, F.interpolate(known, x.shape[-2:])], 1)
    blur, jpeg = mean.stages.find(Blur), diagnosis.stages.find(Compression)
    enlargement = diagnosis.stages.find(Enlargement)
    context = [
        *(kind in diagnosis.stages.effective.kinds for kind in KINDS),
        1,
        x.shape[1] == 1,
        log(min(max(mean.noise, 0.002), 0.3) / 0.01),
        log(1 + spread(blur.psf)[0]) if blur else 0,
        bool(blur and blur.estimated),
        3 * min(mean.drift, 1),
        4 * min(blur.log_error_ratio, 1) if blur else 0,
        log(min(diagnosis.scale * (enlargement.factor if enlargement else 1), 8)),
        30 * jpeg.typical_error if jpeg else 0,
    ]
    return maps, x.new_tensor([context])


def intervals(job: Job, mean: Mean) -> dict[str, Tensor]:
    x = mean.image
    below, above, std = weights.shipped(ErrorNetwork, "error").to(x.device)(*evidence(job, mean))
    below, above, std = (
        v.mean(1, keepdim=True) if x.shape[1] == 1 else v for v in (below, above, std)
    )
    return {"lower": x - below, "upper": x + above, "std": std}
