"""Linear algebra for inverse problems."""

from unmar.solvers.cg import Solution, conjugate_gradients
from unmar.solvers.proximal import least_squares, proximal

__all__ = ["Solution", "conjugate_gradients", "least_squares", "proximal"]
