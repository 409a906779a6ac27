"""Trials' constraints by name, for people to read."""

from typing import Any

import numpy as np
import optuna
from optuna.trial import FrozenTrial, TrialState

from zo_plugins._backend import Backend
from zo_plugins._problem.constraints import joined

from ._constraints import VectorCache, trial_values
from ._storage import SUMMARY_KEY

_MOST_COLUMNS = 200  # of constraints


def trial_constraints(trial: FrozenTrial) -> dict[str, Any]:
    """A finished trial's constraint values by name, in whichever way they were set: a float or an array for each."""
    if not isinstance(trial, FrozenTrial):
        raise TypeError(f"trial_constraints needs a trial from `study.trials`, not {type(trial).__name__}.")
    parts = trial_values(trial, VectorCache(Backend(), 0))
    return {name: np.array(values) if values.shape else float(values) for name, values in parts.items()}


def trials_table(study: optuna.Study) -> dict[str, list[Any]]:
    """Every trial as columns, for `pandas.DataFrame`: its parameters, its worst constraint and, up to 200, each one."""
    lines, vectors = [], VectorCache(Backend(), 0)
    for trial in study.get_trials(deepcopy=False):
        whole = joined(trial_values(trial, vectors), vectors.backend)
        layout, rows = whole.layout, whole.rows
        largest = np.max(np.r_[rows, trial.system_attrs.get(SUMMARY_KEY) or []], initial=-np.inf)
        complete = trial.state == TrialState.COMPLETE
        line = {
            "number": trial.number,
            "state": trial.state.name,
            "value": trial.values[0] if complete else None,
            "feasible": complete and bool(largest <= 0),
            "worst_constraint": layout.name(int(rows.argmax())) if len(rows) else None,
            "worst_value": float(rows.max()) if len(rows) else None,
        }
        line |= {f"params_{name}": value for name, value in sorted(trial.params.items())}
        if len(rows) <= _MOST_COLUMNS:
            line |= {f"constraints_{layout.name(i)}": value for i, value in enumerate(rows.tolist())}
        lines.append(line)
    names = dict.fromkeys(name for line in lines for name in line)
    ordered = sorted(names, key=lambda name: (name.startswith("constraints_"), name.startswith("params_")))
    return {name: [line.get(name) for line in lines] for name in ordered}
