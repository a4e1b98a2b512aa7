"""LPIPS from the lpips package, and the Fréchet distance of timm's Inception features."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from unmar.errors import InputError
from unmar.extras import require


class Perceptual:
    def __init__(self, device: torch.device) -> None:
        self._device, self._lpips = device, lpips_network().to(device)
        self._inception = _pretrained("inception_v3.tv_in1k", num_classes=0).to(device)

    @torch.no_grad()
    def scores(self, image: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
        """For two 8-bit RGB images: their LPIPS, and the Inception features of each."""
        pair = torch.from_numpy(np.stack([image, truth])).permute(0, 3, 1, 2).to(self._device)
        pair = pair / 127.5 - 1
        features = self._inception(F.interpolate(pair, (299, 299), mode="bilinear"))
        return {
            "lpips": float(self._lpips(*pair.split(1))),
            "features": features.double().round(decimals=4).tolist(),
        }


def lpips_network() -> nn.Module:
    """The distance of Zhang et al. (2018), version 0.1 on VGG, between images on [-1, 1].

    The VGG weights are torchvision's, but come from the Hugging Face hub as all other models do.
    """
    layers = _pretrained("vgg16.tv_in1k").features.state_dict()
    lpips = require("lpips", "metrics")
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # An old argument's name.
        network = lpips.LPIPS(pretrained=False, net="vgg", pnet_rand=True, verbose=False)
    # PyTorch no longer reads so old a file in its safe mode. It is part of the installed package,
    # and so as trustworthy as that package's code.
    own = Path(lpips.__file__).parent / "weights/v0.1/vgg.pth"
    network.load_state_dict(torch.load(own, "cpu", weights_only=False), strict=False)
    for stage in network.net.children():
        stage.load_state_dict({name: layers[name] for name in stage.state_dict()})
    return network.requires_grad_(False)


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


def _pretrained(name: str, **options: Any) -> Any:
    try:
        return require("timm", "metrics").create_model(name, pretrained=True, **options).eval()
    except InputError:
        raise
    except Exception as error:  # The hub, its HTTP client and torchvision each have their own.
        cause = " ".join(str(error).split())[:120] or type(error).__name__
        raise InputError(
            f"cannot load timm/{name} ({cause}); it needs the network, and a torchvision that "
            "was built for this torch. unmar bench --no-perceptual does without it"
        ) from None
