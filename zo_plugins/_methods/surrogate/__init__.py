"""The surrogate search: Bayesian optimization whose cost does not grow with the number of constraints."""

from .acquisition_functions import HypervolumeImprovement
from .search import SurrogateSearch, surrogate_refusal

__all__ = ["HypervolumeImprovement", "SurrogateSearch", "surrogate_refusal"]
