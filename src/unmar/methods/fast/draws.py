"""Plausible restorations: the mean, with texture from a network that turns noise into detail."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from unmar.methods.base import Job
from unmar.methods.fast.mean import Mean
from unmar.methods.fast.observations import Observation
from unmar.networks import weights
from unmar.operators.noise import gaussian
from unmar.priors import Hint
from unmar.priors.builtin import describe
from unmar.priors.texture import DETAIL, TextureNetwork

# The cell size and the weight of each octave of the noise from which texture is made.
_OCTAVES = {1: 0.8, 2: 0.7, 4: 0.7}


def draw(job: Job, mean: Mean, number: int) -> Tensor:
    """Both the noise and the texture are limited to what the measurement leaves open."""
    observation, seen, image = mean.observation, mean.measurement, mean.image
    if observation is None:
        return image

    def left_open(detail: Tensor) -> Tensor:
        if seen is None or mean.canvas is None:
            return unseen_part(observation, image, detail)
        return seen.frame(unseen_part(observation, mean.canvas, seen.canvas(detail)))

    noise = left_open(pink_noise(image, np.random.default_rng([job.seed, number])))
    network = weights.shipped(TextureNetwork, "texture").to(image.device)
    context = context_of(observation, image)
    result = torch.add(*network(image.expand(-1, 3, -1, -1), noise.mean(1, True), context))
    result = result.mean(1, keepdim=True) if image.shape[1] == 1 else result
    return image + left_open(result - image)


def unseen_part(observation: Observation, mean: Tensor, detail: Tensor) -> Tensor:
    """The part of the detail that can be added to the mean without contradicting the data."""
    if "jpeg" in observation.kinds:
        # Anything within the intervals gives the same file.
        return observation.data_step(mean + detail, 0) - mean
    return observation.agreeing(mean + detail, mean, DETAIL / 3) - mean


def pink_noise(like: Tensor, rng: np.random.Generator) -> Tensor:
    """Grey noise in several octaves, so that what remains of it shows which scales are lost."""
    (height, width), total = like.shape[-2:], torch.zeros_like(like)
    for cell, weight in _OCTAVES.items():
        coarse = like.new_zeros(len(like), 1, height // cell + 1, width // cell + 1)
        octave = F.interpolate(gaussian(coarse, weight, rng), scale_factor=cell, mode="bilinear")
        total += octave[..., :height, :width]
    return DETAIL * total


def context_of(observation: Observation, mean: Tensor) -> Tensor:
    hint = Hint(mean, observation.kinds, observation.noise, observation.estimated)
    return mean.new_tensor([describe(hint, grey=mean.shape[1] == 1)])
