"""Which damage an image has, and its parameters, from the image alone."""

from unmar.blind.diagnosis import diagnose
from unmar.blind.findings import KINDS, Candidate, Diagnosis, Told

__all__ = ["KINDS", "Candidate", "Diagnosis", "Told", "diagnose"]
