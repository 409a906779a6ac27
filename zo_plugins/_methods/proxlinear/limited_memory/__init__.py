"""The local search for many variables: trust-region SQP with no d x d array. docs/algorithm.md explains it.

`method` is the top. Nothing here meets a lattice or a known constraint.
"""

from .method import LimitedMemory

__all__ = ["LimitedMemory"]
