"""`ZOMinimaxPruner`: stop a trial that cannot end feasible, or that lags behind those that can."""

import numpy as np
import optuna
from optuna.trial import FrozenTrial, TrialState

from zo_plugins._backend import Floats

from ._constraints import running_samplers
from ._curves import LEAST_COMPLETED, Curve, Forecast, counting, curve_of, forecast_limits, value_pairs
from ._sampler import signs_of
from ._storage import StudyStore

_HOPELESS = 0.1  # the chance of ending feasible, below which a trial cannot
_REDUCTION = 3  # one in so many goes on from a rung, and the rungs lie so many times as far
_FIRST = 1
_RIVALS = 200  # the latest
_PI = 0.0
_ASHA = True


class ZOMinimaxPruner(optuna.pruners.BasePruner):
    """A pruner that knows the limits, which a trial reports with `set_constraints(trial, values, step=step)`."""

    def prune(self, study: optuna.Study, trial: FrozenTrial) -> bool:
        store, sign = StudyStore(study), float(signs_of(study))
        trial = store.reread(trial)  # its copy lacks our records
        sampler, curve = running_samplers.get(store.address), curve_of(trial)
        others = counting(store, TrialState.COMPLETE, TrialState.PRUNED, TrialState.RUNNING)
        completed = [curve_of(each) for each in others if each.state == TrialState.COMPLETE]
        if len(completed) < LEAST_COMPLETED or (sampler is not None and sampler.needs_value(trial)):
            return False
        latest = max([*curve.steps[-1:], *trial.intermediate_values], default=0)
        if not any(each.is_feasible for each in completed):
            return _falls_short(completed, curve, latest)
        if _chances(completed, [curve], latest)[0] < _HOPELESS:
            return True
        if (step := trial.last_step) is None:
            return False
        if np.isnan(value := sign * trial.intermediate_values[step]):
            return True
        if _PI and len(pairs := value_pairs(completed, step, sign)) >= LEAST_COMPLETED:
            best = min(sign * (each.trial.value or 0.0) for each in completed if each.is_feasible)
            if Forecast.of(pairs[:, :1], pairs[:, 1:], np.array([[value]])).chance_below(best).item() < _PI:
                return True
        count = len(trial.intermediate_values) / _FIRST
        if not _ASHA or count < 1 or _REDUCTION ** round(np.log(count) / np.log(_REDUCTION)) != count:
            return False
        rivals = [curve_of(each) for each in others if step in each.intermediate_values and each.number != trial.number]
        rivals = rivals[-_RIVALS:]
        hopeful = _chances(completed, [curve, *rivals], step)[1:] > 0.5
        rivals = [
            each
            for each, hope in zip(rivals, hopeful, strict=True)
            if (each.is_feasible if each.trial.state == TrialState.COMPLETE else hope)
        ]
        ahead = sum(sign * each.trial.intermediate_values[step] < value for each in rivals)
        return bool(ahead > len(rivals) // _REDUCTION)


def _chances(completed: list[Curve], curves: list[Curve], step: int) -> Floats:
    """Return each one's chance of meeting the limit that it is likeliest to break."""
    found = forecast_limits(completed, curves, step)
    return np.ones(len(curves)) if found is None else found[1].chance_below(0.0).min(axis=1, initial=1.0)


def _falls_short(completed: list[Curve], curve: Curve, step: int) -> bool:
    """While nothing is feasible, a trial goes on if it may come closer than any has."""
    if (found := forecast_limits(completed, [curve], step)) is None:
        return False
    own = found[0]
    least = min(
        max(each.final[name].max(initial=0.0) for name in own if name in each.final)
        for each in completed
        if own.keys() & each.final.keys()
    )
    return bool(found[1].chance_below(least).min(initial=1.0) < _HOPELESS)
