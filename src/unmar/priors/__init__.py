"""Image priors, behind one interface: denoise(x, sigma) on [0, 1]."""

from unmar.priors.base import Hint, Prior
from unmar.priors.builtin import BuiltinPrior
from unmar.priors.loading import load_prior
from unmar.priors.pretrained import DiffusersPrior

__all__ = ["BuiltinPrior", "DiffusersPrior", "Hint", "Prior", "load_prior"]
