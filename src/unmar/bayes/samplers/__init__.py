"""The samplers, and the choice among them."""

from unmar.bayes.factors import Counts, Gamma
from unmar.bayes.model import Model
from unmar.bayes.samplers.base import Sampler
from unmar.bayes.samplers.gaussian import UGLA, ExactGaussian, ScaleMixture
from unmar.bayes.samplers.hamiltonian import Fast, Hamiltonian
from unmar.bayes.samplers.hyperparameters import Conjugate, Rescale
from unmar.bayes.samplers.random_walks import ComponentWise, CrankNicolson, MetropolisHastings
from unmar.errors import InputError

_KINDS = (
    ExactGaussian,
    Fast,
    Hamiltonian,
    ScaleMixture,
    UGLA,
    MetropolisHastings,
    ComponentWise,
    CrankNicolson,
)
SAMPLERS: dict[str, type[Sampler]] = {kind.name: kind for kind in _KINDS}
# Up to this many unknowns, an accept step costs little.
SMALL = 2100


def choose(model: Model) -> str:
    """The exact sampler wherever it is quick, and otherwise the fast one."""
    likelihood = model.factors[0]
    if model.is_gaussian:
        return "gaussian" if all(model.normal.exact) else "hmc"
    linear = likelihood.operator.linear and not isinstance(likelihood, Counts)
    return "fast" if linear and model.size > SMALL else "hmc"


def sweep(model: Model, name: str) -> list[Sampler]:
    """The blocks of one Gibbs sweep: x, then any unknown strengths."""
    if name != "auto" and name not in SAMPLERS:
        raise InputError(f"unknown sampler {name!r}; choose from auto, {', '.join(SAMPLERS)}")
    blocks = [SAMPLERS[choose(model) if name == "auto" else name](model)]
    unknown = [index for index, f in enumerate(model.factors) if isinstance(f.strength, Gamma)]
    if unknown:
        blocks += [Conjugate(model), *(Rescale(model, index) for index in unknown)]
    return blocks
