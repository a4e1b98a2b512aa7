"""Tikhonov regularisation of first differences: linear, and with nothing learned."""

from unmar import solvers
from unmar.methods.base import Job, Restored
from unmar.methods.measurement import Measurement, measure_plainly
from unmar.operators import Differences

_SAMPLE_SIDE = 128


def restore(job: Job) -> Restored:
    """The parameter is chosen on one window: by GCV, or to match a noise level that is known."""
    if job.is_clean:
        return Restored(job.image)
    measurement = measure_plainly(job)
    # GCV assumes white noise, and would keep a JPEG's artefacts as detail.
    rule = "gcv" if job.told.noise is None and job.diagnosis.compression is None else "discrepancy"
    alpha = _solve(measurement.sample(_SAMPLE_SIDE), rule).alpha
    solution = _solve(measurement, alpha)
    details = {
        "alpha": alpha,
        "rule": rule,
        "route": solution.route,
        "converged": solution.converged,
    }
    return Restored(measurement.frame(solution.x), measurement.psf, details=details)


def _solve(measurement: Measurement, alpha: float | str) -> solvers.Regularised:
    operator, y = measurement.operator, measurement.y
    smoothness = Differences(
        operator.input_shape, "periodic" if measurement.boundary == "periodic" else "reflexive"
    )
    seen = 1.0 if measurement.known is None else float(measurement.known.float().mean())
    y = y if measurement.known is None else y * measurement.known
    return solvers.tikhonov(
        operator, y, alpha, smoothness, measurement.noise * seen**0.5, tolerance=1e-4
    )
