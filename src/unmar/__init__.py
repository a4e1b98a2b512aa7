"""Say what happened to a damaged image, and restore it with a diffusion prior."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from unmar import progress
from unmar.errors import InputError

if TYPE_CHECKING:
    from unmar.identification import Identification
    from unmar.pipeline import identify, restore
    from unmar.result import Result

__version__ = "0.9.0"
__all__ = ["Identification", "InputError", "Result", "identify", "progress", "restore"]


def __getattr__(name: str) -> Any:
    """Load PyTorch on first use, so that `unmar --help` answers at once."""
    if name not in __all__:
        raise AttributeError(f"module 'unmar' has no attribute {name!r}")
    return getattr(import_module("unmar.pipeline"), name)
