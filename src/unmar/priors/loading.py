"""From the name or path that a user gives to a prior."""

import re
from functools import cache
from pathlib import Path

from unmar.errors import InputError
from unmar.networks import weights
from unmar.priors.base import Prior
from unmar.priors.builtin import BuiltinPrior
from unmar.priors.guided_diffusion import ON_THE_HUB, load_checkpoint
from unmar.priors.pretrained import load_diffusers

_FILE_SUFFIXES = ".safetensors", ".pt", ".pth", ".ckpt", ".bin"

_builtin = cache(BuiltinPrior)


def load_prior(source: Prior | str | Path = "builtin") -> Prior:
    """The built-in prior, weights made by `training/`, a guided-diffusion checkpoint by file or
    short name, or a diffusers model by folder or hub name. A `Prior` is returned as it is."""
    if isinstance(source, Prior):
        return source
    if source == "builtin":
        return _builtin()
    path, name = Path(source), str(source)
    if path.is_file():
        is_ours = path.suffix not in _FILE_SUFFIXES[1:] and weights.describe(path)
        return BuiltinPrior(path) if is_ours else load_checkpoint(str(path.absolute()))
    if source in ON_THE_HUB:
        return load_checkpoint(name)
    on_the_hub = isinstance(source, str) and re.fullmatch(r"\w[\w.-]*/[\w.-]+", name)
    if path.is_dir() or (on_the_hub and path.suffix not in _FILE_SUFFIXES):
        return load_diffusers(name)
    raise InputError(
        f"there is no prior {name}; give builtin, {', '.join(ON_THE_HUB)}, a file, a folder, "
        "or a hub name such as google/ddpm-cifar10-32"
    )
