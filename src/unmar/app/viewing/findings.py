"""The verdict on a result and the evidence for it, ready for a template."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from unmar import views
from unmar.app.viewing import frames, wording
from unmar.app.viewing.gallery import Gallery
from unmar.damage import Blur
from unmar.identification import ChannelReport
from unmar.result import Result

_EVIDENCE_SIDE, _MOST_CANDIDATES, _MOST_KERNELS = 1024, 5, 6
_METHODS = {
    "fast": "the default method",
    "ufodm": "the UFODM method",
    "bayes": "Bayesian sampling",
    "tikhonov": "Tikhonov regularisation",
    "richardson-lucy": "Richardson-Lucy deconvolution",
}


@dataclass(frozen=True)
class Kernel:
    picture: str
    caption: str


@dataclass(frozen=True)
class Findings:
    """For a stack these describe the first page. Pictures are named as in their gallery.

    `candidates`, `scores` and `channels` are the rows of tables. `soft_part` is the left, top,
    right and bottom of a part that looks blurred, as shares of the picture.
    """

    verdict: str
    certainty: str
    marks: list[str]
    sentences: list[str]
    is_stack: bool
    is_blur_uncertain: bool
    candidates: list[tuple[str, str]]
    scores: list[tuple[str, str]]
    channels: list[tuple[str, ...]]
    kernels: list[Kernel]
    mask: str | None
    residual: frames.Map
    residual_is_partial: bool
    soft_part: list[float] | None
    method: str

    @classmethod
    def of(cls, result: Result, gallery: Gallery) -> Findings:
        first, unit = (result.pages or (result,))[0], wording.Unit.of(result)
        residual = frames.upright(first.residual(_EVIDENCE_SIDE), first.source)
        likely = [c for c in first.candidates[:_MOST_CANDIDATES] if c.probability >= 0.005]
        scores = first.details.get("scores", {})
        return cls(
            verdict=first.verdict,
            certainty=wording.certainty(first),
            marks=wording.marks(result),
            sentences=wording.sentences(result),
            is_stack=bool(result.pages),
            is_blur_uncertain=bool(first.caution) and "blur" in first.damage,
            candidates=[(wording.kinds(c.damage), wording.percent(c.probability)) for c in likely],
            scores=[(_in_words(name), wording.figure(x, 3)) for name, x in scores.items()],
            channels=[_row(*numbered) for numbered in enumerate(result.channels, 1)],
            kernels=_kernels(result, gallery),
            mask=_mask(first, gallery),
            residual=frames.heat_map(residual, unit, gallery, is_signed=True),
            residual_is_partial=max(first.source.pixels.shape[:2]) > _EVIDENCE_SIDE,
            soft_part=first.soft_part and frames.shares(first.soft_part.window, first.source),
            method=_method(result),
        )


def _in_words(candidate: str) -> str:
    return " and ".join(wording.KINDS.get(kind, kind) for kind in candidate.split("+"))


def _row(number: int, channel: ChannelReport) -> tuple[str, ...]:
    figures = channel.level, channel.noise, channel.gain, channel.interval
    return str(number), *("none" if x is None else wording.figure(x, 3) for x in figures)


def _kernels(result: Result, gallery: Gallery) -> list[Kernel]:
    def drawn(psf: np.ndarray, whose: str) -> Kernel:
        if result.source.metadata.fits is not None:
            psf = psf[..., ::-1, :]
        where = " in each part of the picture" if psf.ndim == 4 else ""
        side = f"{'Each' if psf.ndim == 4 else 'The'} square is {max(psf.shape[-2:])} px a side."
        picture = views.kernel_picture(psf, 96 if psf.ndim == 4 else 192)
        return Kernel(gallery.add(picture), f"What a point of light became{where}{whose}. {side}")

    if len(result.channels) > 1:
        psfs = enumerate((channel.psf for channel in result.channels[:_MOST_KERNELS]), 1)
        return [drawn(psf, f" in channel {n}") for n, psf in psfs if psf is not None]
    blur = result.diagnosis.stages.find(Blur)
    if not (blur and blur.is_effective):
        return []
    return [drawn(blur.psf if result.kernels is None else result.kernels, "")]


def _mask(page: Result, gallery: Gallery) -> str | None:
    if page.mask is None:
        return None
    marked = Image.fromarray(255 * frames.upright(page.mask, page.source).astype(np.uint8))
    marked.thumbnail((_EVIDENCE_SIDE, _EVIDENCE_SIDE))
    return gallery.add(marked)


def _method(result: Result) -> str:
    method = _METHODS.get(result.method, f"the {result.method} method")
    is_own = result.prior in ("builtin", "lmrf", "none")
    model = "" if is_own else f" and the model {Path(result.prior).name}"
    return f"Restored in {wording.figure(result.seconds)} s with {method}{model}."
