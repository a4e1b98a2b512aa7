"""Which damage an image has, and its parameters, from the image alone."""

from unmar.blind.diagnosis import KINDS, Candidate, Diagnosis, Told, diagnose

__all__ = ["KINDS", "Candidate", "Diagnosis", "Told", "diagnose"]
