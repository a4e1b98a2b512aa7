"""UFODM: one guided diffusion run for each candidate operator, and a choice between the runs."""

from typing import Any

import numpy as np

from unmar.methods.base import Job, Restored
from unmar.methods.ufodm import choice
from unmar.methods.ufodm.candidates import PAPER_OPERATORS, hypotheses
from unmar.methods.ufodm.sampler import sample
from unmar.methods.ufodm.searched import Family
from unmar.methods.ufodm.settings import Settings

__all__ = ["PAPER_OPERATORS", "Family", "Settings", "restore"]

MOST_PIXELS = 1_100_000


def restore(job: Job) -> Restored:
    settings, y = Settings.of(job.settings), job.image
    # The paper knows the noise level. Its solves are unstable without any.
    noise = (
        max(job.diagnosis.noise.std, 0.005)
        if job.known.noise is None
        else max(job.known.noise, 1e-3)
    )
    runs = []
    for hypothesis in hypotheses(job, settings):
        level = noise if settings.printed else hypothesis.data_noise(y, noise)
        runs.append(sample(hypothesis, job.prior, level, settings, np.random.default_rng(job.seed)))
    names = [run.hypothesis.name for run in runs]
    score = choice.similarity if settings.choice == "ssim" else choice.evidence
    ranks = scores = [score(y, run) for run in runs]
    details: dict[str, Any] = {"scores": dict(zip(names, scores, strict=True))}
    if settings.choice == "evidence":
        ranks = choice.probabilities(runs, scores, job.diagnosis)
        details["probabilities"] = dict(zip(names, ranks, strict=True))
    best = runs[np.argmax(ranks)]
    image, stages = best.hypothesis.conclusion(best.image)
    if best.hypothesis.name == "none" and not job.is_noisy(job.diagnosis.noise.std):
        image = y
    details |= {
        "operator": best.hypothesis.name,
        "fitted": best.hypothesis.fitted_numbers,
        "network_calls": sum(run.calls for run in runs),
    }
    return Restored(image, stages, details=details, history=best.history)
