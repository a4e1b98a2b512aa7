"""The prior that ships with the package, and others trained by the same recipe."""

from math import log
from pathlib import Path

import torch
from torch import Tensor

from unmar.networks import weights
from unmar.priors.base import Hint, Prior, check_input
from unmar.priors.network import Denoiser
from unmar.tiling import Tiling

_TILING, _TILES_AT_ONCE_ON_CUDA = Tiling(1024, 64), 8
# The network learned its hints with less noise than this, and would leave more in place.
_MOST_HINTED_NOISE = 0.055


class BuiltinPrior(Prior):
    """The shipped denoiser or, given a path, one that `training/` produced."""

    turns_freely = True

    def __init__(self, path: Path | str | None = None) -> None:
        self.name = "builtin" if path is None else str(path)
        self._own = None if path is None else weights.load(Denoiser, Path(path))

    def _network(self, hint: Hint) -> Denoiser:
        """So small a network does better when it has only one job, so four are shipped."""
        job = "noise" if hint.grain is not None else "jpeg" if "jpeg" in hint.kinds else "prior"
        return self._own or weights.shipped(Denoiser, "quick" if hint.is_quick else job)

    def denoise(self, x: Tensor, sigma: float) -> Tensor:
        return self.refine(x, sigma, Hint(torch.zeros_like(x), frozenset(), sigma))

    def refine(self, x: Tensor, sigma: float, hint: Hint) -> Tensor:
        if hint.kinds - {"jpeg"} and hint.noise > _MOST_HINTED_NOISE:
            return self.denoise(x, sigma)
        check_input(x, sigma)
        network, grey = self._network(hint).to(x.device), x.shape[1] == 1
        sigmas = torch.tensor([float(sigma)], device=x.device)
        context = torch.tensor([describe(hint, grey)], dtype=torch.float32, device=x.device)

        def apply(pair: Tensor) -> Tensor:
            image, correction = (part.float().expand(-1, 3, -1, -1) for part in pair.chunk(2, 1))
            clean = network(image, sigmas, correction, context)
            return clean.mean(1, keepdim=True) if grey else clean

        at_once = _TILES_AT_ONCE_ON_CUDA if x.is_cuda else 1
        return _TILING.apply(apply, torch.cat([x, hint.correction], 1), at_once).to(x.dtype)


def describe(hint: Hint, grey: bool) -> list[float]:
    """The network's context vector."""
    kinds = [float(kind in hint.kinds) for kind in ("blur", "jpeg", "lowres", "missing")]
    level = log(min(max(hint.noise, 1e-3), 0.2) / 0.01) if hint.kinds else 0.0
    camera = [0.0, 0.0] if hint.grain is None else [1.0, 2 * hint.grain]
    return [float(grey), *kinds, level, float(hint.estimated), float(bool(hint.kinds)), *camera]
