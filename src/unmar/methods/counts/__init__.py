"""Restoring measurements: linear data with Poisson and Gaussian noise, in any units."""

from unmar.methods.counts.channel import Channel
from unmar.methods.counts.noise import Detector
from unmar.methods.counts.restoration import Estimate, restore

__all__ = ["Channel", "Detector", "Estimate", "restore"]
