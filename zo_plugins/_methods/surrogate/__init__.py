"""The surrogate search: Bayesian optimization whose cost does not grow with the number of constraints."""

from .search import SurrogateSearch, surrogate_refusal

__all__ = ["SurrogateSearch", "surrogate_refusal"]
