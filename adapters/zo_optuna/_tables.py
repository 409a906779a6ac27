"""Readable views of a study's trials and their constraints."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import numpy as np
import optuna
from optuna.trial import FrozenTrial, TrialState

from zo_plugins._problem.constraints import by_distinct_names, distinct_names, joined
from zo_plugins._problem.evaluation import LARGEST_VALUE
from zo_plugins._session import MOST_COLUMNS, UNCHECKED, VERDICT, Line, columns_of

from ._constraints import HOST, TrialConstraints, constraints_of
from ._long_vectors import LONGEST_WHOLE
from ._storage import SUMMARY_KEY, StudyStore


def trial_constraints(trial: FrozenTrial) -> dict[str, Any]:
    """Return a finished trial's constraint values by name, however they were set: a float or an array for each.

    If there are more than 12,000 values, only some are stored, and the others read NaN. Of many scenarios,
    only the tightest are stored.
    """
    if not isinstance(trial, FrozenTrial):
        raise TypeError(f"trial_constraints needs a trial from `study.trials`, not {type(trial).__name__}.")
    found = constraints_of(trial)
    parts = by_distinct_names([*found.parts.items(), *found.simulations.by_name().items()])
    return {name: np.array(values) if values.shape else float(values) for name, values in parts.items()}


def trials_table(study: optuna.Study) -> dict[str, list[Any]]:
    """Return all trials as columns for `pandas.DataFrame`: parameters, worst constraint and (up to 200) each one."""
    if not isinstance(study, optuna.Study):
        raise TypeError(f"trials_table needs a study, not {type(study).__name__}.")
    store, values = StudyStore(study), value_columns(study)
    lines = _lines(store.all_trials(), store.changes(), values)
    table = columns_of(lines, ["number", "state", *values, *VERDICT], MOST_COLUMNS)
    if changes := store.changes():
        table["epoch"] = [bisect_right(changes, number) for number in table["number"]]
    return table


def value_columns(study: optuna.Study) -> list[str]:
    metrics = study.metric_names or range(len(study.directions))
    return distinct_names(f"values_{name}" for name in metrics) if len(metrics) > 1 else ["value"]


class StudyLines:
    """A study's finished trials as table rows, for `result.evaluations()`. Pickles as a list of the rows."""

    def __init__(self, study: optuna.Study, epochs: list[int], struck: list[int]) -> None:
        store = StudyStore(study)
        self._trials = [trial for trial in store.all_trials() if trial.state.is_finished()]
        self._changes, self._values, self._epochs, self._struck = store.changes(), value_columns(study), epochs, struck

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def __iter__(self) -> Iterator[Line]:
        for trial, line in zip(self._trials, _lines(self._trials, self._changes, self._values), strict=True):
            seconds = None if trial.duration is None else trial.duration.total_seconds()
            line["cells"] |= {"epoch": bisect_right(self._epochs, trial.number), "seconds": seconds}
            line["cells"] |= {"state": "REFUTED", "feasible": None} if trial.number in self._struck else {}
            line["cells"] |= {f"outputs_{name}": deepcopy(value) for name, value in trial.user_attrs.items()}
            yield line


def _lines(trials: list[FrozenTrial], changes: list[int], values: list[str]) -> Iterator[Line]:
    first_seen: dict[int, dict[str, int]] = defaultdict(dict)  # per `mark_changed` epoch: each name's first trial
    for trial in (trial for trial in trials if trial.state == TrialState.COMPLETE):
        if not (found := constraints_of(trial)).listed:
            for family in found.families:
                first_seen[bisect_right(changes, trial.number)].setdefault(family.name, trial.number)
    for trial in trials:
        found = constraints_of(trial)
        names = first_seen[bisect_right(changes, trial.number)]
        lacking = [names[name] for name in names.keys() - set(found.parts)]
        observed = not any(first > trial.number or not (found.legacy and found.is_set) for first in lacking)
        yield _line(trial, found, values, observed=observed)


def _line(trial: FrozenTrial, found: TrialConstraints, values: list[str], *, observed: bool) -> Line:
    whole = joined(found.parts, HOST)
    layout, rows = whole.layout, whole.rows
    own = float(np.fmax.reduce(rows, initial=-np.inf))
    largest = max([own, *(trial.system_attrs.get(SUMMARY_KEY) or [])])
    complete, unchecked = trial.state == TrialState.COMPLETE, largest == UNCHECKED or (largest <= 0 and not observed)
    indexed = max(own, -LARGEST_VALUE) < largest < LARGEST_VALUE and not unchecked
    cells = {
        "number": trial.number,
        "state": trial.state.name,
        **dict(zip(values, trial.values if complete else [None] * len(values), strict=True)),
        "feasible": None if unchecked and complete else complete and bool(largest <= 0),
        "worst_constraint": "indexed" if indexed else layout.name(int(np.nanargmax(rows))) if len(rows) else None,
        "worst_value": float(largest) if indexed else own if len(rows) else None,
    }
    if found.simulations.digests:
        cells["scenarios_run"] = sum(digest.count for digest in found.simulations.digests)
    if found.simulations.largest > own:
        cells |= {"worst_constraint": found.simulations.worst, "worst_value": found.simulations.largest}
    cells |= {f"params_{name}": value for name, value in sorted(trial.params.items())}
    if len(rows) > LONGEST_WHOLE:
        return Line(cells=cells, names=[], values=None)
    return Line(cells=cells, names=layout.row_names, values=rows)
