"""The Optuna front end. Import these names from `zo_plugins`."""

from ._constraints import set_constraints
from ._pruner import ZOMinimaxPruner
from ._result import study_result
from ._sampler import ZOMinimaxSampler
from ._simulations import run_simulations
from ._storage import mark_changed
from ._tables import trial_constraints, trials_table

__all__ = [
    "ZOMinimaxPruner",
    "ZOMinimaxSampler",
    "mark_changed",
    "run_simulations",
    "set_constraints",
    "study_result",
    "trial_constraints",
    "trials_table",
]
