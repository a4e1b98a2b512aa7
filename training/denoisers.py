"""What the recipes of the three denoisers share: prior, jpeg and noise."""

from collections.abc import Sequence
from typing import Any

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


def denoised(
    network: Denoiser, x: Tensor, sigmas: Sequence[float], hints: Sequence[Hint], is_grey: Tensor
) -> Tensor:
    """For a batch (count, 3, height, width), as `BuiltinPrior.refine` does it for one image."""
    greys = is_grey.flatten().tolist()
    corrections = torch.cat([hint.correction.expand(1, *x.shape[1:]) for hint in hints])
    context = [describe(hint, grey) for hint, grey in zip(hints, greys, strict=True)]
    clean = network(x, x.new_tensor(sigmas), corrections, x.new_tensor(context))
    return torch.where(is_grey, clean.mean(1, keepdim=True), clean)
