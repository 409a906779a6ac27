"""The search for a Pareto front of two to four objectives."""

from .method import FrontSearch

__all__ = ["FrontSearch"]
