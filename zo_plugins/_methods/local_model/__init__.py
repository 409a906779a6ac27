"""The regression search: a trust-region method for rough functions, whose slopes are fitted to widely spread points."""

from .search import RegressionSearch

__all__ = ["RegressionSearch"]
