"""What the recipes of the three denoisers share: prior, jpeg and noise."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from training.loop import Run
from unmar.networks import weights
from unmar.priors import Hint
from unmar.priors.builtin import describe
from unmar.priors.network import Denoiser


def shape(run: Run, widths: Sequence[int] = (48, 96, 128)) -> dict[str, Any]:
    """The network's arguments: the user's or, at least as large as its start, the recipe's."""
    earlier = weights.describe(run.start)["arguments"] if run.start else {}
    inherited = earlier.get("widths", widths)
    return {
        "widths": run.widths or [*inherited, *widths[len(inherited) :]],
        "blocks": run.blocks or earlier.get("blocks", 1),
    }


class Inputs(NamedTuple):
    """What the network is given, for a batch of (count, 3, height, width)."""

    x: Tensor
    sigmas: Tensor
    corrections: Tensor
    context: Tensor
    is_grey: Tensor

    @classmethod
    def of(cls, x: Tensor, sigma: float, hint: Hint) -> Inputs:
        """For images that share a hint."""
        count, is_grey = len(x), x.shape[1] == 1
        context = torch.tensor([describe(hint, is_grey)]).to(x, non_blocking=True)
        x, corrections = (each.expand(-1, 3, -1, -1) for each in (x, hint.correction))
        greys = x.new_full((count, 1, 1, 1), is_grey, dtype=torch.bool)
        return cls(x, x.new_full([count], sigma), corrections, context.expand(count, -1), greys)

    def denoised(self, network: Denoiser) -> Tensor:
        """As `BuiltinPrior.refine` does it for one image."""
        clean = network(self.x, self.sigmas, self.corrections, self.context)
        return torch.where(self.is_grey, clean.mean(1, keepdim=True), clean)
