"""`ZOMinimaxPruner`: stop a trial that is unlikely to end feasible, or to beat the best feasible one."""

import numpy as np
import optuna
from optuna.trial import FrozenTrial

from ._constraints import running_samplers
from ._curves import (
    best_value,
    completed_curves,
    curve_of,
    forecast_limits,
    forecast_value,
    write_outlook,
)
from ._sampler import signs_of
from ._storage import StudyStore

_STARTUP = 5  # completed trials, below which neither the forecasts nor the search's model can be trusted
_EARLIEST = 0.25  # of the longest curve: a search learns too little from a shorter one
_HOPELESS = 0.2  # the chance of meeting a limit, or of being the best, below which a trial is stopped


class ZOMinimaxPruner(optuna.pruners.BasePruner):
    """A pruner that knows the limits, which a trial reports with `set_constraints(trial, values, step=step)`.

    It learns from the completed trials what each step says about the end, so it needs no settings.
    """

    def prune(self, study: optuna.Study, trial: FrozenTrial) -> bool:
        store, sign = StudyStore(study), float(signs_of(study))
        trial = store.reread(trial)  # its copy lacks our records
        sampler, curve = running_samplers.get(store.address), curve_of(trial)
        completed = completed_curves(store)
        if len(completed) < _STARTUP or (sampler is not None and sampler.needs_value(trial)):
            return False
        if trial.last_step is not None and np.isnan(trial.intermediate_values[trial.last_step]):
            return True
        lengths = [each.trial.last_step or 0 for each in completed]
        if trial.last_step is not None and trial.last_step < _EARLIEST * max(lengths):
            return False
        value, limits = forecast_value(completed, trial, sign), forecast_limits(completed, curve)
        best = best_value(completed, sign, np.inf)
        hopeless = bool(value and value.chance_below(best).item() < _HOPELESS)
        hopeless |= bool(limits and (limits[1].chance_below(0.0) < _HOPELESS).any())
        if hopeless and sampler is None:  # our own sampler does it, and the result learns from it
            write_outlook(store, trial, sign)
        return hopeless
