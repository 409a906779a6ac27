"""Estimates a pruned trial's final value from the completed trials that reported the same step."""

import numpy as np
from optuna.trial import FrozenTrial, TrialState

from ._storage import StudyStore

_COMPARED = 64  # preceding trials to compare with


def estimate(store: StudyStore, trial: FrozenTrial, sign: float) -> float:
    """Return `sign` times the final value of equal rank (the median at best), or NaN. Steps may use another metric."""
    step = trial.last_step
    if step is None:
        return np.nan
    earlier = filter(None, map(store.trial, range(max(trial.number - _COMPARED, 0), trial.number)))
    pairs = [(t.intermediate_values.get(step, np.nan), t.value) for t in earlier if t.state == TrialState.COMPLETE]
    table, value = sign * np.array(pairs, float).reshape(-1, 2), sign * trial.intermediate_values[step]
    then, finally_ = np.sort(table[np.isfinite(table).all(axis=1)], axis=0).T
    if not (len(then) and np.isfinite(value)):
        return np.nan
    # Past the worst completed trial, extrapolate to at most twice its distance from the best.
    excess = max(value - then[-1], 0.0)
    beyond = np.ptp(finally_) * excess / (np.ptp(then) + excess) if excess else 0.0
    return float(max(np.interp(value, then, finally_), np.median(finally_)) + beyond)
