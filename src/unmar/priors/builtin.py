"""The prior that ships with the package, and others trained by the same recipe."""

from math import log
from pathlib import Path

import torch
from torch import Tensor

from unmar.errors import InputError
from unmar.networks import weights
from unmar.priors.base import Hint, Prior
from unmar.priors.network import Denoiser
from unmar.priors.tiling import tiled

_TILE, _MARGIN = 512, 32


class BuiltinPrior(Prior):
    """The shipped denoiser or, given a path, one that `training/` produced."""

    def __init__(self, path: Path | str | None = None) -> None:
        self.name = "builtin" if path is None else str(path)
        self._network = weights.load(Denoiser, Path(path or weights.SHIPPED / "prior.safetensors"))

    def denoise(self, x: Tensor, sigma: float) -> Tensor:
        return self.refine(x, sigma, Hint(torch.zeros_like(x), frozenset(), sigma))

    def refine(self, x: Tensor, sigma: float, hint: Hint) -> Tensor:
        if x.ndim != 4 or x.shape[1] not in (1, 3):
            raise InputError(f"expected (batch, 1 or 3, height, width), got {tuple(x.shape)}")
        if not sigma > 0:
            raise InputError(f"sigma must be positive, not {sigma}")
        network, grey = self._network.to(x.device), x.shape[1] == 1
        sigmas = torch.tensor([sigma], device=x.device)
        context = torch.tensor([describe(hint, grey)], device=x.device)

        def apply(pair: Tensor) -> Tensor:
            image, correction = pair.float().expand(-1, -1, 3, -1, -1)
            clean = network(image, sigmas, correction, context)
            return clean.mean(1, keepdim=True) if grey else clean

        return tiled(apply, torch.stack([x, hint.correction]), _TILE, _MARGIN).to(x.dtype)


def describe(hint: Hint, grey: bool) -> list[float]:
    """The network's context vector."""
    kinds = [float(kind in hint.kinds) for kind in ("blur", "jpeg", "lowres", "missing")]
    level = log(min(max(hint.noise, 1e-3), 0.2) / 0.01) if hint.kinds else 0.0
    return [float(grey), *kinds, level, float(hint.estimated), float(bool(hint.kinds))]
