"""The operators that UFODM chooses between, and where their parameters start."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from unmar.blind.kernel import estimate_kernel
from unmar.blind.regions import SMALLEST_SIDE
from unmar.damage import KINDS, Blur, Compression, Damage, Enlargement, Missing, in_order
from unmar.errors import InputError
from unmar.methods.base import Job
from unmar.methods.measurement import Measurement, measure
from unmar.methods.ufodm.compressed import Compressed
from unmar.methods.ufodm.hypothesis import Hypothesis
from unmar.methods.ufodm.linear import Linear
from unmar.methods.ufodm.searched import Family, Searched
from unmar.methods.ufodm.settings import Settings
from unmar.operators import Operator, psf
from unmar.operators.jpeg import quality_tables
from unmar.solvers import least_squares

PAPER_OPERATORS = "blur", "jpeg", "lowres", "missing", "missing+lowres", "blur+lowres"
_PAPER_KERNEL, _GROWTH = 64, 2


def hypotheses(job: Job, settings: Settings) -> list[Hypothesis]:
    chosen = settings.candidates
    chosen = chosen.split(",") if isinstance(chosen, str) else chosen
    found = [
        _hypothesis(job, candidate, settings) for candidate in chosen or _plausible(job, settings)
    ]
    if len({hypothesis.name for hypothesis in found}) < len(found):
        raise InputError("two candidates have the same name")
    return found


def _plausible(job: Job, settings: Settings) -> list[str]:
    """The paper's operators that agree with what was told and whose masks or grids were found."""
    told = {kind for kind, odds in job.diagnosis.log_odds.items() if odds == np.inf}
    allowed = {kind for kind in KINDS if job.known.log_odds(kind) > -np.inf}
    small = job.diagnosis.scale > 1 or job.diagnosis.stages.find(Enlargement)
    names = [
        name
        for name in PAPER_OPERATORS
        if told <= set(name.split("+")) <= allowed
        and ("missing" not in name or job.diagnosis.stages.find(Missing))
        and ("+" not in name or small)
        and ("blur" not in name or _can_start_blur(job, settings, "lowres" in name))
    ]
    # The paper takes it that there is damage.
    names += [] if told or job.diagnosis.stages or settings.printed else ["none"]
    return names or ["+".join(sorted(told)) or "none"]


def _can_start_blur(job: Job, settings: Settings, is_small: bool) -> bool:
    """A kernel cannot be estimated from too few samples."""
    enlargement = job.diagnosis.stages.find(Enlargement)
    side = min(job.image.shape[-2:]) / (enlargement.factor if enlargement and is_small else 1)
    return settings.start == "gaussian" or side >= SMALLEST_SIDE or job.diagnosis.psf is not None


def _hypothesis(job: Job, candidate: str | Family | Operator, settings: Settings) -> Hypothesis:
    if isinstance(candidate, Operator):
        operator = candidate
        candidate = Family(type(operator).__name__, lambda: operator)
    if isinstance(candidate, Family):
        return _searched(job, candidate, lambda *_: Damage())
    kinds = set(str(candidate).split("+")) - {"none"}
    if kinds == {"jpeg"} and job.diagnosis.scale == 1:
        return _compressed(job, settings)
    if not kinds <= {"blur", "lowres", "missing"} or (
        job.diagnosis.scale > 1 and "lowres" not in kinds
    ):
        raise InputError(
            f"ufodm has no operator {candidate!r} here; it has {', '.join(PAPER_OPERATORS)}, "
            "and with a scale only those with lowres"
        )
    blind = "blur" in kinds and not job.known.stages.find(Blur)
    # A kernel that was found under an enlargement is in the smaller image's pixels.
    is_foreign = blind and job.is_enlarged and "lowres" not in kinds
    stages = job.diagnosis.stages.only(kinds - {"blur"} if is_foreign else kinds)
    if "missing" in kinds and not stages.find(Missing):
        raise InputError(f"the candidate {candidate} needs a mask, and none was found")
    if "lowres" in kinds - {*stages.kinds}:
        grid = tuple((0.0, n / max(round(n / settings.factor), 1)) for n in job.image.shape[-2:])
        stages = in_order(*stages, Enlargement(grid, "bicubic"))
    seen = measure(job.with_stages(stages))
    if seen.enlargement and not stages.find(Missing):
        # Samples beyond the frame are hardly seen, and fitting them would amplify later noise.
        enlarge = seen.enlargement.interpolation(job.image.shape[-2:])
        seen = replace(seen, y=least_squares(enlarge, job.image))
    if blind:
        blur = Blur(_first_kernel(seen, settings), boundary=job.known.boundary, estimated=True)
        seen = replace(seen, stages=in_order(blur, seen.stages.find(Missing)))
        stages = in_order(blur, *stages.only({"lowres", "missing"}))
    elif seen.blur:
        stages = stages.updated(replace(seen.blur, gamma=1.0))
    return Linear(candidate, seen, stages, job.diagnosis.scale, blind)


def _searched(job: Job, family: Family, describe: Callable[..., Damage]) -> Hypothesis:
    first = tuple(float(guess) for _, guess, _ in family.parameters)
    hypothesis = Searched(family.name, family, first, job.image, describe)
    if hypothesis.operator.output_shape != job.image.shape[-2:]:
        raise InputError(f"the candidate {family.name} does not give images of the input's size")
    return hypothesis


def _compressed(job: Job, settings: Settings) -> Hypothesis:
    found = job.diagnosis.compression
    layout, shape = found or Compression(quality_tables(50)), job.image.shape[-2:]
    first = found.quality if found and settings.start == "estimate" else settings.quality
    if settings.update == "learned":
        is_known = bool(job.known.stages.find(Compression))
        is_kept = is_known or (found and settings.start == "estimate")
        stage = layout if is_kept else replace(layout, tables=quality_tables(first))
        return Compressed(stage, job.image, not is_known)

    def at(quality: float) -> Compression:
        return replace(layout, tables=quality_tables(round(quality)))

    family = Family("jpeg", lambda quality: at(quality).operator(shape), [(1, first, 100)])
    return _searched(job, family, lambda quality: Damage([at(quality)]))


def _first_kernel(seen: Measurement, settings: Settings) -> np.ndarray:
    """In y's pixels, of odd size, and at most about half as wide as y."""
    step, side = seen.grid[0][1], min(seen.y.shape[-2:])
    widest = settings.kernel_size or _PAPER_KERNEL
    size = int(min(widest / step, side / (2 if settings.kernel_size else 4)))
    if settings.start == "gaussian":
        return psf.gaussian(settings.kernel_std * max(size, 1) / widest, size | 1)
    if side < SMALLEST_SIDE:
        raise InputError(f"a blur kernel cannot be estimated under {SMALLEST_SIDE} px a side")
    found = (seen.blur or estimate_kernel(seen.y, seen.noise)).psf
    # The learned update keeps near the taps that there are, so it needs little room.
    size = max(found.shape) + 2 * _GROWTH if settings.update == "learned" else size | 1
    size = max(size, *found.shape)
    return np.pad(found, [((size - n) // 2,) for n in found.shape])
