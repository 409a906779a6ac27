"""Minimize a black box under very many black-box constraints, from function values alone."""

import importlib
import logging
from typing import TYPE_CHECKING, Any

from ._minimize import minimize, pareto_front
from ._pickles import install_moved_names
from ._problem.constraints import equality
from ._problem.functions import FiniteSum, IndexedConstraints
from ._problem.ranges import Catalogue, LogRange
from ._problem.replications import Replications
from ._problem.scenarios import Scenarios
from ._scipy_method import scipy_method
from ._session import certify
from ._solver import Solver
from ._statistics.validation import mean_at_most

if TYPE_CHECKING:
    from zo_optuna import (
        ZOMinimaxPruner,
        ZOMinimaxSampler,
        mark_changed,
        run_simulations,
        set_constraints,
        study_result,
        trial_constraints,
        trials_table,
    )

__all__ = [
    "Catalogue",
    "FiniteSum",
    "IndexedConstraints",
    "LogRange",
    "Replications",
    "Scenarios",
    "Solver",
    "ZOMinimaxPruner",
    "ZOMinimaxSampler",
    "certify",
    "equality",
    "mark_changed",
    "mean_at_most",
    "minimize",
    "pareto_front",
    "run_simulations",
    "scipy_method",
    "set_constraints",
    "study_result",
    "trial_constraints",
    "trials_table",
]

logging.getLogger(__name__).addHandler(logging.NullHandler())
install_moved_names()


def __getattr__(name: str) -> Any:
    """The Optuna names load on first use, so that importing this package does not import Optuna."""
    if name in __all__:
        return getattr(importlib.import_module("zo_optuna"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
