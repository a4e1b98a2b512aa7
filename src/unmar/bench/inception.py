"""The 2,048 pooled features of Inception v3, computed from its weights by their usual names."""

import torch
from torch import Tensor
from torch.nn import functional as F

_BLOCKS = "5b", "5c", "5d", "6a", "6b", "6c", "6d", "6e", "7a", "7b", "7c"
# These blocks halve the resolution in the last layer of each branch.
_REDUCING = "6a", "7a"


def features(x: Tensor, weights: dict[str, Tensor]) -> Tensor:
    """For images (batch, 3, 299, 299) on [-1, 1]."""

    def layer(x: Tensor, name: str, stride: int = 1, padded: bool = True) -> Tensor:
        x = F.conv2d(x, weights[f"{name}.conv.weight"], None, stride, "same" if padded else "valid")
        mean, variance, gain, bias = (
            weights[f"{name}.bn.{n}"] for n in ("running_mean", "running_var", "weight", "bias")
        )
        return F.batch_norm(x, mean, variance, gain, bias, eps=0.001).relu()

    def branch(x: Tensor, names: list[str], reducing: bool) -> Tensor:
        forks = [name for name in names if name[-1] in "ab"]
        x = F.avg_pool2d(x, 3, 1, 1) if names[0].endswith("pool") else x
        for name in names[: len(names) - len(forks)]:
            x = layer(x, name, 2, False) if reducing and name == names[-1] else layer(x, name)
        return torch.cat([layer(x, name) for name in forks], 1) if forks else x

    x = layer(layer(x, "Conv2d_1a_3x3", 2, False), "Conv2d_2a_3x3", 1, False)
    x = F.max_pool2d(layer(x, "Conv2d_2b_3x3"), 3, 2)
    x = F.max_pool2d(layer(layer(x, "Conv2d_3b_1x1"), "Conv2d_4a_3x3", 1, False), 3, 2)
    for block in _BLOCKS:
        outputs = [branch(x, names, block in _REDUCING) for names in _branches(block, weights)]
        x = torch.cat(outputs + [F.max_pool2d(x, 3, 2)] * (block in _REDUCING), 1)
    return x.mean((2, 3))


def _branches(block: str, weights: dict[str, Tensor]) -> list[list[str]]:
    """The layers of each branch. Branches are joined from shortest to longest, then pool."""
    prefix, found = f"Mixed_{block}.", dict[str, list[str]]()
    for key in sorted(weights):
        if key.startswith(prefix) and key.endswith(".conv.weight"):
            name = key.removesuffix(".conv.weight")
            found.setdefault(name.removeprefix(prefix).split("_")[0], []).append(name)
    return sorted(found.values(), key=lambda names: (names[0].endswith("pool"), len(names)))
