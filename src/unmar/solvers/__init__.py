"""Linear algebra for inverse problems."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from unmar.solvers.cg import Solution, conjugate_gradients
from unmar.solvers.proximal import least_squares, proximal

if TYPE_CHECKING:
    from unmar.solvers.regularisation import Regularised, condition_number, minimum_norm, tikhonov

__all__ = [
    "Regularised",
    "Solution",
    "condition_number",
    "conjugate_gradients",
    "least_squares",
    "minimum_norm",
    "proximal",
    "tikhonov",
]


def __getattr__(name: str) -> Any:
    """SciPy's optimisers take a while to load, and the default method does not need them."""
    if name not in __all__:
        raise AttributeError(f"module 'unmar.solvers' has no attribute {name!r}")
    return getattr(import_module("unmar.solvers.regularisation"), name)
