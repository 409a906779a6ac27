"""The search for a front, for two to four objectives."""

from .method import FrontSearch

__all__ = ["FrontSearch"]
