"""LPIPS and the Fréchet inception distance, from ImageNet weights on the Hugging Face hub.

The libraries that offer them need torchvision and download from elsewhere.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional as F

from unmar.bench import inception
from unmar.errors import InputError
from unmar.extras import require

Weights = dict[str, Tensor]

_VGG_STAGES = (0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28)
_MEAN, _STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


class Perceptual:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._vgg = _download("timm/vgg16.tv_in1k", "features", device)
        self._inception = _download("timm/inception_v3.tv_in1k", ("Conv2d", "Mixed"), device)

    @torch.no_grad()
    def scores(self, image: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
        """For two 8-bit RGB images: their LPIPS, and the Inception features of each."""
        pair = torch.from_numpy(np.stack([image, truth])).permute(0, 3, 1, 2).to(self._device) / 255
        resized = F.interpolate(2 * pair - 1, (299, 299), mode="bilinear")
        features = inception.features(resized, self._inception).double().round(decimals=4)
        return {"lpips": lpips(pair, self._vgg), "features": features.tolist()}


def lpips(pair: Tensor, vgg: Weights) -> float:
    """The distance of Zhang et al. (2018), version 0.1, between two images on [0, 1]."""
    importance, total = load_file(Path(__file__).with_name("lpips.safetensors")), 0.0
    for stage, features in enumerate(_vgg_stages(pair, vgg)):
        first, second = F.normalize(features, dim=1, eps=1e-10)
        total += float((first - second).square().mean((1, 2)).cpu() @ importance[str(stage)])
    return total


def frechet_distance(first: np.ndarray, second: np.ndarray) -> float:
    """Between the Gaussians fitted to two sets of features, (images, features).

    The trace of the root of the covariances' product is the nuclear norm of a product of their
    factors. That is exact even with fewer images than features.
    """
    a, b = (np.linalg.qr((x - x.mean(0)) / np.sqrt(len(x) - 1)).R for x in (first, second))
    apart = np.square(first.mean(0) - second.mean(0)).sum()
    return float(
        apart + np.square(a).sum() + np.square(b).sum() - 2 * np.linalg.norm(a @ b.T, "nuc")
    )


def _vgg_stages(x: Tensor, weights: Weights) -> Iterator[Tensor]:
    x = (x - _MEAN.to(x)) / _STD.to(x)
    for layers in _VGG_STAGES:
        for name in (f"features.{layer}" for layer in layers):
            x = F.conv2d(x, weights[f"{name}.weight"], weights[f"{name}.bias"], padding=1).relu()
        yield x
        x = F.max_pool2d(x, 2)


def _download(name: str, prefixes: str | tuple[str, ...], device: torch.device) -> Weights:
    hub = require("huggingface_hub", "metrics")
    try:
        path = hub.hf_hub_download(name, "model.safetensors")
    except Exception as error:  # The hub and its HTTP client each have their own.
        raise InputError(
            f"cannot download {name} ({type(error).__name__}); --no-perceptual does without it"
        ) from None
    with safe_open(path, "pt") as file:
        keys = [key for key in file.keys() if key.startswith(prefixes)]  # noqa: SIM118
        return {key: file.get_tensor(key).to(device) for key in keys}
