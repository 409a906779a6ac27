"""What a proposal hopes to gain: a lower value, or more of the volume that a front dominates."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.special import erfcx, ndtr

from ..._backend import Floats
from ..._kernels.pareto import BoxDecomposition, dominated
from .model import SurrogateModel

_LEAST_GAIN = 0.02  # of the warped objective, whose unit is the median's distance from the best: less is mere polishing
_LEAST_VOLUME = 1e-30


class AcquisitionFunction(Protocol):
    """The objectives' part of the acquisition function."""

    @property
    def size(self) -> int:
        """How many points lead."""

    def log_gain(self, model: SurrogateModel, features: Floats) -> Floats: ...

    def believing(self, model: SurrogateModel, features: Floats) -> "AcquisitionFunction":
        """As if these points had come out feasible, and as predicted."""


def log_improvement(z: Floats) -> Floats:
    """The log of E max(z - y, 0) for a standard normal y, also where that underflows (Ament and others, 2023)."""
    high, low = np.maximum(z, -1.0), np.clip(z, -1e4, -1.0)
    near = np.log(high * ndtr(high) + np.exp(-(high**2) / 2) / np.sqrt(2 * np.pi))
    far = np.log1p(low * erfcx(-low / 2**0.5) * np.sqrt(np.pi / 2)) - (np.minimum(z, -1.0) ** 2 + np.log(2 * np.pi)) / 2
    logs: Floats = np.where(z > -1, near, far)
    return logs


@dataclass(frozen=True)
class Improvement:
    """Expected improvement on `target`, a warped value."""

    target: float
    size: int = 1

    def log_gain(self, model: SurrogateModel, features: Floats) -> Floats:
        mean, spread = model.value(features)
        gains: Floats = np.log(spread) + log_improvement((self.target - _LEAST_GAIN - mean) / spread)
        return gains

    def believing(self, model: SurrogateModel, features: Floats) -> "Improvement":
        return Improvement(float(model.value(features)[0].min(initial=self.target)))


@dataclass(frozen=True)
class HypervolumeImprovement:
    """Its expectation. `front` and `reference` are measured from `ideal`, in units of `span`."""

    front: Floats
    reference: Floats
    ideal: Floats
    span: Floats

    @property
    def size(self) -> int:
        return max(len(self.front), 1)

    @cached_property
    def _region(self) -> BoxDecomposition:
        return BoxDecomposition.of(self.front, self.reference)

    def log_gain(self, model: SurrogateModel, features: Floats) -> Floats:
        means, spreads = model.values(features)
        gains = self._region.expected_gain((means - self.ideal) / self.span, spreads / self.span)
        return np.log(np.maximum(gains, _LEAST_VOLUME))

    def believing(self, model: SurrogateModel, features: Floats) -> "HypervolumeImprovement":
        front = np.r_[self.front, (model.values(features)[0] - self.ideal) / self.span]
        return replace(self, front=front[~dominated(front, front)])
