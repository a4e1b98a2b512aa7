"""Checkpoints of OpenAI's guided-diffusion U-Net, which the UFODM paper uses, as priors.

diffusers' `UNet2DModel` computes the same function, so only the weights' names and the layout of
attention change. The architecture is read from the weights, and the layout found by trying both.
"""

import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from unmar.errors import InputError
from unmar.extras import require
from unmar.priors.pretrained import DiffusersPrior

# Short name: the repository and file on the Hugging Face hub.
ON_THE_HUB = {
    "ffhq": ("deepinv/diffunet", "diffusion_ffhq_10m.pt"),
    "imagenet": ("deepinv/diffunet", "diffusion_openai.pt"),
}
_HEAD, _MULTIPLES = 64, (1, 1, 2, 2, 4, 4)
# The noise of the trial, the share of it that a trained model leaves at most, and by how much the
# new order must beat the one of the published checkpoints.
_TRIAL_SIGMA, _MOST_LEFT, _CLEARLY_LESS = 1.0, 0.5, 0.95
_LAYERS = {
    "in_layers.0": "norm1",
    "in_layers.2": "conv1",
    "emb_layers.1": "time_emb_proj",
    "out_layers.0": "norm2",
    "out_layers.3": "conv2",
    "skip_connection": "conv_shortcut",
    "norm": "group_norm",
    "proj_out": "to_out.0",
}

Weights = dict[str, Tensor]


def load_checkpoint(source: str) -> DiffusersPrior:
    """From a .pt or .safetensors file, or a short name. No pickled code is run."""
    weights = _read(_download(source) if source in ON_THE_HUB else Path(source))
    usual = _prior(weights, source, is_new_order=False)
    if source in ON_THE_HUB:
        return usual
    # Nothing in a checkpoint says whether it was trained with use_new_attention_order.
    other = _prior(weights, source, is_new_order=True)
    left = _noise_left(other)
    return other if left < _MOST_LEFT and left < _CLEARLY_LESS * _noise_left(usual) else usual


def _prior(weights: Weights, source: str, is_new_order: bool) -> DiffusersPrior:
    diffusers = require("diffusers", "diffusers")
    try:
        width, blocks, attends = _architecture(weights)
        with torch.device("meta"):
            network = diffusers.UNet2DModel(**_configuration(width, blocks, attends))
        network.load_state_dict(dict(_renamed(weights, blocks, attends, is_new_order)), assign=True)
    except (LookupError, RuntimeError, ValueError, AttributeError, TypeError) as error:
        detail = " ".join(str(error).split())[:200]
        raise InputError(
            f"{source} is not an unconditional 256 px guided-diffusion model: {detail}"
        ) from None
    return DiffusersPrior(network.float(), diffusers.DDPMScheduler(), source)


def _noise_left(prior: DiffusersPrior) -> float:
    """The squared error of denoising a portrait, as a share of the noise's variance."""
    from skimage import data

    clean = torch.from_numpy(data.astronaut()[:256, 96:352]).permute(2, 0, 1)[None].float() / 255
    noise = torch.randn(clean.shape, dtype=clean.dtype, generator=torch.Generator().manual_seed(0))
    error = prior.denoise(clean + _TRIAL_SIGMA * noise, _TRIAL_SIGMA) - clean
    return float(error.square().mean()) / _TRIAL_SIGMA**2


def _download(name: str) -> Path:
    hub = require("huggingface_hub", "diffusers")
    try:
        return Path(hub.hf_hub_download(*ON_THE_HUB[name]))
    except Exception as error:  # The hub and its HTTP client each have their own.
        raise InputError(
            f"cannot download {'/'.join(ON_THE_HUB[name])} ({type(error).__name__}); "
            "give the path of the checkpoint instead"
        ) from None


def _read(path: Path) -> Weights:
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise InputError(f"{path} is not a checkpoint of tensors alone") from None
    except Exception as error:  # A broken archive can raise almost anything.
        raise InputError(f"cannot read the weights in {path}: {error}") from None


def _architecture(weights: Weights) -> tuple[int, int, list[bool]]:
    """The first level's width, the blocks in each level, and which levels have attention."""
    count = len({name.split(".")[1] for name in weights if name.startswith("output_blocks.")})
    blocks = count // len(_MULTIPLES) - 1
    firsts = [1 + level * (blocks + 1) for level in range(len(_MULTIPLES))]
    attends = [f"input_blocks.{first}.1.qkv.weight" in weights for first in firsts]
    return len(weights["input_blocks.0.0.weight"]), blocks, attends


def _configuration(width: int, blocks: int, attends: list[bool]) -> dict[str, Any]:
    return {
        "sample_size": 256,
        "out_channels": 6,
        "block_out_channels": [width * multiple for multiple in _MULTIPLES],
        "layers_per_block": blocks,
        "down_block_types": [
            "AttnDownBlock2D" if a else "ResnetDownsampleBlock2D" for a in attends
        ],
        "up_block_types": [
            "AttnUpBlock2D" if a else "ResnetUpsampleBlock2D" for a in attends[::-1]
        ],
        "attention_head_dim": _HEAD,
        "attn_norm_num_groups": 32,
        "resnet_time_scale_shift": "scale_shift",
        "downsample_type": "resnet",
        "upsample_type": "resnet",
    }


def _modules(blocks: int, attends: list[bool]) -> dict[str, str]:
    """diffusers' name for each module of the original."""
    names = {
        "time_embed.0": "time_embedding.linear_1",
        "time_embed.2": "time_embedding.linear_2",
        "input_blocks.0.0": "conv_in",
        "middle_block.0": "mid_block.resnets.0",
        "middle_block.1": "mid_block.attentions.0",
        "middle_block.2": "mid_block.resnets.1",
        "out.0": "conv_norm_out",
        "out.2": "conv_out",
    }
    for level, attends_up in enumerate(attends[::-1]):
        first, down, up = level * (blocks + 1), f"down_blocks.{level}", f"up_blocks.{level}"
        for block in range(blocks + 1):
            encoder, decoder = f"input_blocks.{first + block + 1}", f"output_blocks.{first + block}"
            last = block == blocks
            names[f"{encoder}.0"] = f"{down}.downsamplers.0" if last else f"{down}.resnets.{block}"
            names[f"{encoder}.1"] = f"{down}.attentions.{block}"
            names[f"{decoder}.0"] = f"{up}.resnets.{block}"
            names[f"{decoder}.1"] = f"{up}.attentions.{block}"
            if last:
                names[f"{decoder}.{1 + attends_up}"] = f"{up}.upsamplers.0"
    return names


def _renamed(
    weights: Weights, blocks: int, attends: list[bool], is_new_order: bool
) -> Iterator[tuple[str, Tensor]]:
    modules = _modules(blocks, attends)
    for name, tensor in weights.items():
        *path, kind = name.split(".")
        depth = 3 if path[0].endswith("_blocks") else 2
        module, layer = modules[".".join(path[:depth])], ".".join(path[depth:])
        tensor = tensor[..., 0] if tensor.ndim == 3 else tensor
        if layer == "qkv":
            # The rows are ordered (head, q/k/v, channel), or in the new order are three thirds.
            parts = tensor.unflatten(0, (1, 3, -1) if is_new_order else (-1, 3, _HEAD)).unbind(1)
            for letter, part in zip("qkv", parts, strict=True):
                yield f"{module}.to_{letter}.{kind}", part.flatten(0, 1)
        else:
            yield f"{module}.{_LAYERS[layer]}.{kind}" if layer else f"{module}.{kind}", tensor
