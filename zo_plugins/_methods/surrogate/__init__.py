"""The surrogate search: Bayesian optimization whose cost does not grow with the number of constraints."""

from .acquisition_functions import HypervolumeImprovement
from .method import Surrogate, refusal
from .observations import Observations
from .search import SurrogateSearch
from .shortlist import estimates

__all__ = ["HypervolumeImprovement", "Observations", "Surrogate", "SurrogateSearch", "estimates", "refusal"]
