"""The surrogate search: Bayesian optimization whose cost does not grow with the number of constraints."""

from .acquisition_functions import HypervolumeImprovement
from .method import Surrogate, refusal
from .search import SurrogateSearch

__all__ = ["HypervolumeImprovement", "Surrogate", "SurrogateSearch", "refusal"]
