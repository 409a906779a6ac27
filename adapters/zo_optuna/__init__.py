"""The Optuna front end. Import these names from `zo_plugins`."""

from ._constraints import set_constraints
from ._sampler import ZOMinimaxSampler, study_result
from ._tables import trial_constraints, trials_table

__all__ = ["ZOMinimaxSampler", "set_constraints", "study_result", "trial_constraints", "trials_table"]
