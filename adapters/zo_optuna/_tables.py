"""Trials' constraints by name, for people to read."""

from typing import Any

import numpy as np
import optuna
from optuna.trial import FrozenTrial, TrialState

from zo_plugins._backend import Backend
from zo_plugins._problem.constraints import distinct_names, joined
from zo_plugins._problem.evaluation import LARGEST_VALUE
from zo_plugins._session import UNCHECKED

from ._constraints import VectorCache, trial_values
from ._storage import SUMMARY_KEY

_VERDICT = ("feasible", "worst_constraint", "worst_value")
_MOST_COLUMNS = 200  # of constraints


def trial_constraints(trial: FrozenTrial) -> dict[str, Any]:
    """A finished trial's constraint values by name, in whichever way they were set: a float or an array for each."""
    if not isinstance(trial, FrozenTrial):
        raise TypeError(f"trial_constraints needs a trial from `study.trials`, not {type(trial).__name__}.")
    parts = trial_values(trial, VectorCache(Backend(), 0))
    return {name: np.array(values) if values.shape else float(values) for name, values in parts.items()}


def trials_table(study: optuna.Study) -> dict[str, list[Any]]:
    """Every trial as columns, for `pandas.DataFrame`: its parameters, its worst constraint and, up to 200, each one."""
    if not isinstance(study, optuna.Study):
        raise TypeError(f"trials_table needs a study, not {type(study).__name__}.")
    lines, vectors = [], VectorCache(Backend(), 0)
    metrics = study.metric_names or range(len(study.directions))
    values = distinct_names(f"values_{name}" for name in metrics) if len(metrics) > 1 else ["value"]
    for trial in study.get_trials(deepcopy=False):
        whole = joined(trial_values(trial, vectors), vectors.backend)
        layout, rows = whole.layout, whole.rows
        largest = np.max(np.r_[rows, trial.system_attrs.get(SUMMARY_KEY) or []], initial=-np.inf)
        complete, unchecked = trial.state == TrialState.COMPLETE, largest == UNCHECKED
        indexed = rows.max(initial=-LARGEST_VALUE) < largest < LARGEST_VALUE and not unchecked
        line = {
            "number": trial.number,
            "state": trial.state.name,
            **dict(zip(values, trial.values if complete else [None] * len(values), strict=True)),
            "feasible": None if unchecked else complete and bool(largest <= 0),
            "worst_constraint": "indexed" if indexed else layout.name(int(rows.argmax())) if len(rows) else None,
            "worst_value": float(largest) if indexed else float(rows.max()) if len(rows) else None,
        }
        line |= {f"params_{name}": value for name, value in sorted(trial.params.items())}
        if len(rows) <= _MOST_COLUMNS:
            line |= zip(
                distinct_names(f"constraints_{layout.name(i)}" for i in range(len(rows))), rows.tolist(), strict=True
            )
        lines.append(line)
    names = dict.fromkeys(["number", "state", *values, *_VERDICT, *(name for line in lines for name in line)])
    ordered = sorted(names, key=lambda name: (name.startswith("constraints_"), name.startswith("params_")))
    return {name: [line.get(name) for line in lines] for name in ordered}
