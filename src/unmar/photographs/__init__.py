"""`identify` and `restore` for photographs, page by page."""

import time
from dataclasses import dataclass, replace
from importlib import import_module
from math import ceil, prod
from typing import Any

import numpy as np

from unmar import files, inputs
from unmar.damage import Missing
from unmar.diagnosis import Diagnosis, KnownDamage, diagnose
from unmar.diagnosis.region import diagnose_region
from unmar.diagnosis.softness import soft_part
from unmar.errors import InputError
from unmar.files.picture import stretched
from unmar.identification import Identification, findings
from unmar.methods.base import Job, Restored
from unmar.options import Options
from unmar.photographs import painting, region
from unmar.photographs.known import known_damage
from unmar.photographs.noise import with_noise_kept
from unmar.photographs.page import Page
from unmar.priors import Prior
from unmar.progress import track
from unmar.result import Result
from unmar.tiling import Window


def identify(picture: files.Picture, options: Options) -> list[Identification]:
    """The findings for each page."""
    cases = (_Case.of(page, options) for page in picture.pages)
    return [Identification(**case.findings(case.diagnosis)) for case in cases]


def restore(picture: files.Picture, options: Options, prior: Prior) -> list[Result]:
    """The result for each page."""
    began, method, draws = time.perf_counter(), options.method, options.draws
    module = import_module(f"unmar.methods.{method}")
    sizes = [ceil(options.scale) ** 2 * prod(page.pixels.shape[:2]) for page in picture.pages]
    if max(sizes) > (most := getattr(module, "MOST_PIXELS", files.MOST_PIXELS)):
        raise InputError(f"the {method} method takes {most / 1e6:g} megapixels at most; crop it")
    if draws * sum(sizes) > 4 * files.MOST_PIXELS:
        raise InputError(f"{draws} draws of so large an image would not fit in memory")
    if options.scale > 1 and picture.metadata.is_flux:
        raise InputError("a FITS image keeps its flux at another scale only as a measurement")
    pages = track(picture.pages, "pages") if picture.rest else [picture]
    return [_result(_Case.of(page, options), options, prior, began) for page in pages]


@dataclass(frozen=True)
class _Case:
    """A page and its diagnosis. `inside` is true in the region and `painted` in the user's mask.

    `strokes` is that mask if the diagnosis was made without it, and it is still to be filled.
    """

    page: Page
    known: KnownDamage
    diagnosis: Diagnosis
    inside: np.ndarray | None
    painted: np.ndarray | None
    strokes: np.ndarray | None

    @classmethod
    def of(cls, picture: files.Picture, options: Options) -> _Case:
        page = Page.of(picture, options.device)
        known, painted = known_damage(page.image, page.encoding, options)
        inside, strokes = inputs.inside(options.region, page.shape), painted
        if painted is not None and (options.method != "fast" or painting.is_dense(painted)):
            known, strokes = painting.known_with(known, painted, page.image), None
        given = page.image, known, picture.metadata.compression, page.encoding.hidden
        diagnosis = diagnose(*given) if inside is None else diagnose_region(*given, inside)
        if inside is None and "blur" not in diagnosis.stages.kinds and known.log_odds("blur") == 0:
            lost = diagnosis.stages.find(Missing)
            part = soft_part(lost.filled(page.image) if lost else page.image)
            diagnosis = replace(diagnosis, soft_part=part)
        return cls(page, known, diagnosis, inside, painted, strokes)

    def findings(self, diagnosis: Diagnosis) -> dict[str, Any]:
        if self.painted is not None:
            diagnosis = painting.diagnosis_with(diagnosis, self.painted)
        return findings(diagnosis, self.page.encoding.unit) | {"region": self.inside}


def _result(case: _Case, options: Options, prior: Prior, began: float) -> Result:
    page, method, scale = case.page, options.method, options.scale
    restored, diagnosis = _solved(case, options, prior), case.diagnosis
    if restored.stages is not None:
        weighed = restored.details.get("probabilities", {})
        diagnosis = replace(diagnosis, stages=restored.stages, weighed=weighed)
    if scale != ceil(scale):
        restored = restored.resized([round(scale * n) for n in page.shape])
    shape, weight = tuple(restored.image.shape[-2:]), np.float32(options.amounts.strength)
    weights = weight if case.inside is None else weight * stretched(case.inside, shape)
    if np.min(weights) < 1:
        given, share = page.clipped(page.at_size(shape)), page.image.new_tensor(weights)
        restored = restored.changed(lambda image: given.lerp(page.clipped(image), share))
    pixels = page.stored(restored.image, weights == 0)
    return Result(
        **case.findings(diagnosis),
        **page.extras(restored, weights == 0),
        image=pixels,
        picture=files.Picture(pixels, page.picture.metadata.restored(scale)),
        source=page.picture,
        method=method,
        prior={"bayes": "lmrf", "tikhonov": "none"}.get(method, prior.name),
        details=restored.details,
        seed=options.seed,
        seconds=time.perf_counter() - began,
    )


def _solved(case: _Case, options: Options, prior: Prior) -> Restored:
    module = import_module(f"unmar.methods.{options.method}")

    def method(job: Job) -> Restored:
        return with_noise_kept(job, module.restore(job), options.amounts)

    def solve(job: Job, window: Window = np.s_[:, :]) -> Restored:
        strokes = case.strokes
        return method(job) if strokes is None else painting.restore(job, strokes[window], method)

    job = Job(
        case.page.image,
        case.diagnosis,
        case.known,
        prior,
        options.uncertainty,
        options.seed,
        options.draws,
        options.settings,
    )
    return solve(job) if case.inside is None else region.restore(job, case.inside, solve)
