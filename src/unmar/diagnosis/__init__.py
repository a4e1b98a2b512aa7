"""Which damage an image has, and its parameters, from the image alone."""

from unmar.diagnosis.examination import diagnose
from unmar.diagnosis.findings import Candidate, Diagnosis, KnownDamage

__all__ = ["Candidate", "Diagnosis", "KnownDamage", "diagnose"]
