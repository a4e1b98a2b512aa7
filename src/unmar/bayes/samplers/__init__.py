"""The samplers, and the choice among them."""

from unmar.bayes.model import Model
from unmar.bayes.parameters import Family
from unmar.bayes.samplers.base import Sampler
from unmar.bayes.samplers.gaussian import UGLA, ExactGaussian, ScaleMixture
from unmar.bayes.samplers.hamiltonian import Fast, Hamiltonian
from unmar.bayes.samplers.hyperparameters import Conjugate, Rescale
from unmar.bayes.samplers.joint import Conditional, Marginal
from unmar.bayes.samplers.langevin import Langevin
from unmar.bayes.samplers.random_walks import ComponentWise, CrankNicolson, MetropolisHastings
from unmar.errors import InputError
from unmar.solvers.bases import Triangular

_KINDS = (
    ExactGaussian,
    Fast,
    Hamiltonian,
    Langevin,
    ScaleMixture,
    UGLA,
    MetropolisHastings,
    ComponentWise,
    CrankNicolson,
)
SAMPLERS: dict[str, type[Sampler]] = {kind.name: kind for kind in _KINDS}
# Up to this many unknowns, an accept step costs little.
SMALL = 2100


def choose(model: Model, has_gradients: bool) -> str:
    """The exact sampler wherever it is quick, and otherwise the fast one."""
    if not model.has_density:
        return "langevin"
    if model.is_gaussian:
        is_direct = all(model.normal.exact) or isinstance(model.normal.basis, Triangular)
        return "gaussian" if is_direct else "hmc"
    if model.is_scale_mixture:
        return "fast" if model.size > SMALL else "hmc"
    return "hmc" if has_gradients else "mh"


def sweep(model: Model, name: str, family: Family | None) -> list[Sampler]:
    """The blocks of one Gibbs sweep: x, then any unknown strengths and parameters."""
    if name not in SAMPLERS:
        raise InputError(f"unknown sampler {name!r}; choose from auto, {', '.join(SAMPLERS)}")
    if not model.has_density and name != "langevin":
        raise InputError("a denoiser or a proximal map gives no density; use the langevin sampler")
    blocks = [SAMPLERS[name](model), *([Conjugate(model)] if model.unknown else [])]
    if family:
        return [*map(Conditional, blocks), Marginal(family)]
    return blocks + [Rescale(model, index) for index in model.unknown]
