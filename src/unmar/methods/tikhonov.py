"""Tikhonov regularisation of first differences: linear, and with nothing learned."""

from unmar import solvers
from unmar.methods import tiles
from unmar.methods.base import Job, Restored
from unmar.methods.measurement import Measurement, measure
from unmar.operators import Differences

_SAMPLE_SIDE = 128


def restore(job: Job) -> Restored:
    """The parameter is chosen on one window: by GCV, or to match a noise level that is known."""
    if job.is_clean:
        return Restored(job.image)
    # GCV assumes white noise, and would keep a JPEG's artefacts as detail.
    is_plain = job.diagnosis.compression is None
    rule = "gcv" if job.known.noise is None and is_plain else "discrepancy"
    pilot = tiles.pilot(job)
    whole = measure(pilot)
    sample = whole.sample(_SAMPLE_SIDE)
    boundary = pilot.differences_boundary if sample is whole else "reflexive"
    alpha = _solve(sample, rule, boundary).alpha
    details = {"alpha": alpha, "rule": rule, "converged": True}

    def solve(part: Job) -> Restored:
        measurement = measure(part)
        solution = _solve(measurement, alpha, part.differences_boundary)
        details.update(route=solution.route, converged=details["converged"] and solution.converged)
        return Restored(measurement.frame(solution.x), details=details)

    return tiles.restore(job, solve) if tiles.is_large(job) else solve(job)


def _solve(measurement: Measurement, alpha: float | str, boundary: str) -> solvers.Regularised:
    operator, y = measurement.operator, measurement.data
    smoothness = Differences(operator.input_shape, boundary)
    return solvers.tikhonov(operator, y, alpha, smoothness, measurement.noise, tolerance=1e-4)
