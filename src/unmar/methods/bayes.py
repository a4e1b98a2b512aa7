"""The posterior mean and intervals under an edge-preserving LMRF prior whose rate is inferred."""

import warnings

from unmar.bayes import LMRF, ConvergenceWarning, Gamma, GaussianNoise, Problem
from unmar.methods.base import Job, Restored
from unmar.methods.measurement import measure

MOST_PIXELS = 2_000_000
_DRAWS, _WARMUP = 400, 100


def restore(job: Job) -> Restored:
    if job.is_clean and not job.uncertainty:
        return Restored(job.image)
    measurement = measure(job)
    prior = LMRF(Gamma(1, 1e-4), job.differences_boundary)
    problem = Problem(
        measurement.operator, measurement.y, prior, GaussianNoise(measurement.noise**-2)
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        posterior = problem.sample(_DRAWS, _WARMUP, job.seed, chains=2, device=job.image.device)
    details = {
        "sampler": posterior.sampler,
        "exact": posterior.exact,
        "prior_rate": float(posterior.hyper["prior_rate"].mean()),
        "converged": posterior.converged,
        "problems": posterior.problems,
    }
    uncertainty = {}
    if job.uncertainty:
        maps = zip(
            ("lower", "upper", "std"), (*posterior.interval(0.95), posterior.std), strict=True
        )
        uncertainty = {name: measurement.frame(values) for name, values in maps}
    return Restored(measurement.frame(posterior.mean), None, uncertainty, details)
