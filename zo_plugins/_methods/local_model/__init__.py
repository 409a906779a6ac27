"""Trust-region steps on models of the nearby evaluations, for one objective or for a scalarization of several.

A regression on widely spread points suits rough functions. Gaussian processes that interpolate suit smooth ones.
"""

from .search import RegressionSearch

__all__ = ["RegressionSearch"]
