"""UFODM as published: guided diffusion for each candidate operator, and the best by SSIM."""

import numpy as np
from skimage.metrics import structural_similarity
from torch import Tensor

from unmar.methods.base import Job, Restored
from unmar.methods.ufodm.candidates import PAPER_OPERATORS, hypotheses
from unmar.methods.ufodm.hypothesis import Family
from unmar.methods.ufodm.sampler import Run, sample
from unmar.methods.ufodm.settings import Settings

__all__ = ["PAPER_OPERATORS", "Family", "Settings", "restore"]

MOST_PIXELS = 1_100_000


def restore(job: Job) -> Restored:
    settings = Settings.of(job.settings)
    # The paper knows the noise level. Its solves are unstable without any.
    noise = (
        max(job.diagnosis.noise.std, 0.005)
        if job.known.noise is None
        else max(job.known.noise, 1e-3)
    )
    runs = [
        sample(hypothesis, job.prior, noise, settings, np.random.default_rng(job.seed))
        for hypothesis in hypotheses(job, settings)
    ]
    scores = {run.hypothesis.name: _similarity(job.image, run) for run in runs}
    best = max(runs, key=lambda run: scores[run.hypothesis.name])
    image, stages = best.hypothesis.conclusion(best.image)
    details = {
        "operator": best.hypothesis.name,
        "scores": scores,
        "fitted": best.hypothesis.fitted_numbers,
        "network_calls": sum(run.calls for run in runs),
    }
    return Restored(image, stages, details=details, history=best.history)


def _similarity(y: Tensor, run: Run) -> float:
    """SSIM between the measurement and the result put through the fitted operator."""
    seen, rendered = (x[0].cpu().numpy() for x in (y, run.hypothesis.render(run.image)))
    margins = [(0, 0), *((0, max(7 - n, 0)) for n in seen.shape[1:])]
    seen, rendered = (np.pad(x, margins, "edge") for x in (seen, rendered))
    return float(structural_similarity(seen, rendered, data_range=1, channel_axis=0))
