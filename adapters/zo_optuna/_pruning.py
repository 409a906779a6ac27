"""What a pruned trial was heading for, by how the finished trials went on from the same step."""

import numpy as np
from optuna.trial import FrozenTrial, TrialState

from ._storage import StudyStore

_COMPARED = 64  # latest trials


def estimate(store: StudyStore, trial: FrozenTrial, sign: float) -> float:
    """The final value of the same rank, times `sign`, so the steps may report another measure. NaN if none is known."""
    step = trial.last_step
    if step is None:
        return np.nan
    earlier = filter(None, map(store.trial, range(max(trial.number - _COMPARED, 0), trial.number)))
    pairs = [(t.intermediate_values.get(step, np.nan), t.value) for t in earlier if t.state == TrialState.COMPLETE]
    table, value = sign * np.array(pairs, float).reshape(-1, 2), sign * trial.intermediate_values[step]
    then, finally_ = np.sort(table[np.isfinite(table).all(axis=1)], axis=0).T
    if not (len(then) and np.isfinite(value)):
        return np.nan
    # Beyond the worst, it counts up to twice as far behind the best.
    excess = max(value - then[-1], 0.0)
    beyond = np.ptp(finally_) * excess / (np.ptp(then) + excess) if excess else 0.0
    return float(max(np.interp(value, then, finally_), np.median(finally_)) + beyond)
