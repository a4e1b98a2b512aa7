"""Trained networks on disk: safetensors files that say what they hold."""

import json
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import nn

from unmar.errors import InputError

FORMAT_VERSION = 2
SHIPPED = Path(__file__).parent / "trained"


def save(network: nn.Module, path: Path, **arguments: Any) -> None:
    """Write the weights in half precision, with the arguments that rebuild the network."""
    tensors = {name: t.half().contiguous().cpu() for name, t in network.state_dict().items()}
    about = {"version": FORMAT_VERSION, "network": type(network).__name__, "arguments": arguments}
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file(tensors, path, {"unmar": json.dumps(about)})


def describe(path: Path) -> dict[str, Any]:
    """What `save` said about a safetensors file. It is empty if something else wrote the file."""
    try:
        with safe_open(path, "pt") as file:
            return dict(json.loads((file.metadata() or {}).get("unmar", "{}")))
    except (OSError, SafetensorError, ValueError, TypeError) as error:
        raise InputError(f"cannot read the weights in {path}: {error}") from None


def load[Module: nn.Module](build: Callable[..., Module], path: Path) -> Module:
    """Rebuild a saved network, ready for inference."""
    about = describe(path)
    if about.get("network") != build.__name__:
        raise InputError(f"{path} does not hold an unmar {build.__name__}")
    if isinstance(about.get("version"), int) and about["version"] > FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer unmar; upgrade to read it")
    try:
        tensors = load_file(path)
        if about["version"] == 1:
            _from_version_1(about["arguments"], tensors)
        with torch.random.fork_rng(devices=[]):
            network = build(**about["arguments"])
        network.load_state_dict(tensors)
    except Exception as error:  # Damaged arguments can make a constructor raise anything.
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"the weights in {path} are damaged: {cause}") from None
    if not all(weight.sum().isfinite() for weight in network.parameters()):
        raise InputError(f"the weights in {path} are damaged: some are NaN or infinite")
    return network.requires_grad_(False).eval()


def _from_version_1(arguments: dict[str, Any], tensors: dict[str, torch.Tensor]) -> None:
    """A prior might know 8 of the 10 descriptors. Weights of zero make it ignore the others."""
    arguments.pop("descriptors", None)
    if (weight := tensors.get("embed_context.weight")) is not None:
        tensors["embed_context.weight"] = nn.functional.pad(weight, (0, 10 - weight.shape[1]))


def shipped[Module: nn.Module](build: Callable[..., Module], name: str) -> Module:
    """One of the package's own networks, which is loaded once."""
    path = SHIPPED / f"{name}.safetensors"
    return _loaded(build, path, path.stat().st_mtime_ns)  # type: ignore[return-value]


@cache
def _loaded(build: Callable[..., nn.Module], path: Path, modified: int) -> nn.Module:
    return load(build, path)
