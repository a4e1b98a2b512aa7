"""A light prior, for the two steps that deblur a photograph of many megapixels."""

from functools import partial

from training import prior
from training.curriculum import Curriculum
from training.loop import Run


def train(run: Run) -> None:
    blurred = partial(prior.linear, shares={"blur": 1}, quick=1)
    curriculum = Curriculum(run, blurred, prior.noisy, groups=8, restoring=8, crop=80)
    curriculum.train(steps=20_000, widths=(24, 48, 64))
