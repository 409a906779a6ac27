"""Noise: how large it is, and which points are feasible in spite of it. docs/noise.md explains the method."""

from .feasibility import FeasibilityTest
from .noise import SURE, NoiseEstimate
from .replications import REPLICATION_STEP, Findings, has_tested_for_noise, noise_in

__all__ = [
    "REPLICATION_STEP",
    "SURE",
    "FeasibilityTest",
    "Findings",
    "NoiseEstimate",
    "has_tested_for_noise",
    "noise_in",
]
