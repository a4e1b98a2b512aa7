"""Unconditional, pixel-space diffusion models from diffusers, as priors."""

import json
from math import sqrt
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unmar.errors import InputError
from unmar.extras import require
from unmar.networks.precision import mixed_precision
from unmar.operators.extension import Extension
from unmar.priors.base import Prior, check_input
from unmar.tiling import Tiling

_PIXELS_AT_ONCE = 256**2
_PREDICTIONS = "epsilon", "v_prediction", "sample"


class DiffusersPrior(Prior):
    """A diffusers `UNet2DModel` with the scheduler that it was trained for.

    Timesteps stay in here: sigma is turned into the fractional step with that noise level. An
    image larger than the model's is denoised in tiles of the model's size.
    """

    def __init__(self, network: Any, scheduler: Any, name: str = "diffusers") -> None:
        config = network.config
        self.name, self._network = name, network.requires_grad_(False).eval()
        self._prediction = scheduler.config.get("prediction_type", "epsilon")
        if config.num_class_embeds or config.class_embed_type:
            raise InputError(f"{name} needs a class label; a prior must be unconditional")
        if config.in_channels not in (1, 3) or config.out_channels < config.in_channels:
            raise InputError(f"{name} has {config.in_channels} channels, so it is not for pixels")
        schedule = scheduler.config
        if schedule.get("timestep_type") == "continuous" or schedule.get("use_flow_sigmas"):
            raise InputError(f"{name} runs in continuous time; a prior must have discrete steps")
        if not all(weight.sum().isfinite() for weight in network.parameters()):
            raise InputError(f"the weights of {name} are damaged: some are NaN or infinite")
        if type(scheduler).__name__ == "ScoreSdeVeScheduler":
            self._prediction = "score"
        elif hasattr(scheduler, "alphas_cumprod") and self._prediction in _PREDICTIONS:
            kept = scheduler.alphas_cumprod.double().numpy().clip(1e-12, 1 - 1e-12)
            self._log_sigmas = np.log((1 - kept) / kept) / 2
        else:
            raise InputError(f"{name}'s {type(scheduler).__name__} is not a diffusion schedule")
        stride = 2 ** (len(config.block_out_channels) - 1)
        size = max(int(np.max(config.sample_size or 256)), 2 * stride)
        self._tiling = Tiling(size, max(size // 4, stride), stride, full=True)

    def denoise(self, x: Tensor, sigma: float) -> Tensor:
        check_input(x, sigma)
        channels, tiling = self._network.config.in_channels, self._tiling
        if channels < x.shape[1]:
            return self.denoise(x.flatten(0, 1)[:, None], sigma).reshape(x.shape)
        if channels > x.shape[1]:
            # A grey image's noise is the same in each colour. The model expects it to be white.
            tint = torch.randn(3, *x.shape[-2:], generator=torch.Generator().manual_seed(0))
            sigma *= sqrt(3)
            return self.denoise(x + sigma * (tint - tint.mean(0)).to(x), sigma).mean(1, True)
        margins = [(0, max(-n % tiling.stride, tiling.size - n)) for n in x.shape[-2:]]
        padding = Extension(x.shape[-2:], margins, "reflexive")
        at_once = max(_PIXELS_AT_ONCE // tiling.size**2, 1)
        clean = tiling.apply(lambda tile: self._denoise(tile, sigma), padding(x.float()), at_once)
        return padding.crop(clean).to(x.dtype)

    def _denoise(self, x: Tensor, sigma: float) -> Tensor:
        if self._prediction == "score":
            return x + sigma**2 * self._output(x, sigma)
        # The models work on [-1, 1]. Noise beyond the schedule is scaled down to its last step.
        x, sigma, most = 2 * x - 1, 2 * sigma, float(np.exp(self._log_sigmas[-1]))
        x, sigma = x * min(most / sigma, 1), min(sigma, most)
        step = float(np.interp(np.log(sigma), self._log_sigmas, range(len(self._log_sigmas))))
        gain = 1 / sqrt(1 + sigma**2)
        clean = self._output(gain * x, step)
        if self._prediction == "epsilon":
            clean = x - sigma * clean
        elif self._prediction == "v_prediction":
            clean = gain * (gain * x - sigma * clean)
        return (clean + 1) / 2

    def _output(self, x: Tensor, time: float) -> Tensor:
        """Channels beyond the image's hold a learned variance, which is not used."""
        times = torch.full((len(x),), time, device=x.device)
        if self._network.config.time_embedding_type == "learned":
            times = times.round().long()
        with mixed_precision(x.device):
            return self._network.to(x.device)(x, times).sample[:, : x.shape[1]].float()


def load_diffusers(source: str) -> DiffusersPrior:
    """From a folder that `save_pretrained` wrote, or a name on the Hugging Face hub."""
    diffusers, hub = require("diffusers", "diffusers"), require("huggingface_hub", "diffusers")
    try:
        folder = Path(source)
        if not folder.is_dir():
            folder = Path(hub.snapshot_download(source, allow_patterns=["*.json"]))
        if {"vae", "vqvae"} & {path.name for path in folder.iterdir()}:
            raise InputError(f"{source} is a latent model; a prior must work on pixels")
        model, subfolder = _configuration(folder, "unet", "config.json")
        if model.get("_class_name") != "UNet2DModel":
            raise InputError(f"{source} is not an unconditional UNet2DModel")
        schedule, _ = _configuration(folder, "scheduler", "scheduler_config.json")
        scheduler = getattr(diffusers, schedule["_class_name"]).from_config(schedule)
        network, faults = diffusers.UNet2DModel.from_pretrained(
            source, subfolder=subfolder, low_cpu_mem_usage=False, output_loading_info=True
        )
    except InputError:
        raise
    except Exception as error:  # The hub, its HTTP client and diffusers each have their own.
        raise InputError(f"cannot load the prior {source}: {_first_line(error)}") from None
    if any(faults.values()):
        raise InputError(f"the weights of {source} do not fit its configuration")
    return DiffusersPrior(network, scheduler, source)


def _configuration(folder: Path, part: str, name: str) -> tuple[dict[str, Any], str | None]:
    """Pipelines keep each part in a subfolder; the oldest keep everything at the top."""
    subfolder = part if (folder / part).is_dir() else None
    return json.loads((folder / (subfolder or "") / name).read_text()), subfolder


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
