"""Image priors, behind one interface: denoise(x, sigma) on [0, 1]."""

from unmar.priors.base import Hint, Prior
from unmar.priors.builtin import BuiltinPrior

__all__ = ["BuiltinPrior", "Hint", "Prior"]
