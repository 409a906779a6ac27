"""Readable views of a study's trials and their constraints."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import numpy as np
import optuna
from optuna.trial import FrozenTrial, TrialState

from zo_plugins._backend import TINY, Floats, Mask, finite_or_zero
from zo_plugins._problem.constraints import by_distinct_names, distinct_names, join, joined
from zo_plugins._problem.evaluation import LARGEST_VALUE
from zo_plugins._session import MOST_COLUMNS, UNCHECKED, VERDICT, Line, columns_of

from ._constraints import HOST, TrialConstraints, constraints_of
from ._long_vectors import LONGEST_WHOLE
from ._parameters import Parameters, use_own_ranges
from ._sampler import signs_of
from ._storage import SUMMARY_KEY, StudyStore

Places = dict[str, tuple[str, int]]  # by a limit's name: its family, and its position there

_WORSE = 0.01  # what a violation counts for in a trial that is worse anyway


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
    """Return all trials as columns for `pandas.DataFrame`, with the 200 constraints that matter most."""
    if not isinstance(study, optuna.Study):
        raise TypeError(f"trials_table needs a study, not {type(study).__name__}.")
    store, values = StudyStore(study), value_columns(study)
    trials = store.all_trials()
    lines = _lines(trials, store.changes(), values, _limits_that_matter(trials, signs_of(study)))
    table = columns_of(lines, ["number", "state", *values, *VERDICT], MOST_COLUMNS)
    if changes := store.changes():
        table["epoch"] = [bisect_right(changes, number) for number in table["number"]]
    return table


def _limits_that_matter(trials: list[FrozenTrial], signs: float | Floats) -> Places | None:
    """Of too many limits, choose in turn the tightest at the best trial, and the most broken by better ones."""
    complete = [trial for trial in trials if trial.state == TrialState.COMPLETE]
    if not complete or (layout := joined(constraints_of(complete[-1]).parts, HOST).layout).dense_rows <= MOST_COLUMNS:
        return None

    def value(trial: FrozenTrial) -> float:
        return float(np.ravel(signs)[0] * trial.values[0])

    def rows(trial: FrozenTrial) -> Floats:
        parts = constraints_of(trial).parts
        same = {f.name: parts[f.name] for f in layout.families if f.name in parts and np.size(parts[f.name]) == f.rows}
        found: Floats = join(same, layout, HOST)
        return found

    best = min(complete, key=lambda trial: (max([0.0, *(trial.system_attrs.get(SUMMARY_KEY) or [])]), value(trial)))
    at_best, broken, spreads = rows(best), np.zeros(layout.dense_rows), np.zeros(layout.dense_rows)
    for trial in complete:
        own = rows(trial)
        broken += (own > 0) / max(int(np.sum(own > 0)), 1) * (1.0 if value(trial) < value(best) else _WORSE)
        with np.errstate(invalid="ignore"):
            spreads += finite_or_zero(np.abs(own - at_best))
    tightest, often = np.argsort(-at_best / (spreads + TINY**0.5), kind="stable"), np.argsort(-broken, kind="stable")
    often = np.where(broken[often] > 0, often, tightest)
    chosen = sorted(list(dict.fromkeys(np.c_[tightest, often][:MOST_COLUMNS].ravel().tolist()))[:MOST_COLUMNS])
    firsts = [first for _, first, _ in layout.spans()]
    owners = [bisect_right(firsts, row) - 1 for row in chosen]
    places = [(layout.families[i].name, row - firsts[i]) for i, row in zip(owners, chosen, strict=True)]
    return dict(zip(distinct_names(map(layout.name, chosen)), places, strict=True))


def value_columns(study: optuna.Study) -> list[str]:
    metrics = study.metric_names or range(len(study.directions))
    return distinct_names(f"values_{name}" for name in metrics) if len(metrics) > 1 else ["value"]


class StudyLines:
    """A study's finished trials as table rows, for `result.evaluations()`. Pickles as a list of the rows."""

    def __init__(self, study: optuna.Study, epochs: list[int], struck: list[int], parameters: Parameters) -> None:
        store, self._parameters, self.variables = StudyStore(study), parameters, list(parameters.described)
        self._trials = [trial for trial in store.all_trials() if trial.state.is_finished()]
        self._changes, self._values, self._epochs, self._struck = store.changes(), value_columns(study), epochs, struck

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def label(self, point: Floats, number: int | None) -> dict[str, Any]:
        """A new point takes its active parameters, and any dependent ranges, from the nearest trial."""
        parameters, space = self._parameters, self._parameters.space
        if number is not None:
            trial, x = next(each for each in self._trials if each.number == number), point.copy()
            use_own_ranges(x, trial, parameters)
            return {"x": x, "params": dict(trial.params), "trial": number}
        x, weights = space.coordinates(point), np.where(space.categorical, 1e6, 1.0)

        def distance(trial: FrozenTrial) -> float:
            return float(weights @ np.abs(self._locate(trial, x)[0] - x)) if trial.params else np.inf

        nearest = min(self._trials, key=distance)
        params = parameters.params(x, nearest.distributions)
        return {"params": {name: params[name] for name in nearest.params if name in params}}

    def _locate(self, trial: FrozenTrial, default: Floats) -> tuple[Floats, Mask | None, bool]:
        try:
            return self._parameters.locate(trial.params, trial.distributions, default)
        except ValueError:  # its choice no longer exists
            return default, None, False

    def __iter__(self) -> Iterator[Line]:
        space, middle = self._parameters.space, self._parameters.space.middle()
        for trial, line in zip(self._trials, _lines(self._trials, self._changes, self._values), strict=True):
            seconds = None if trial.duration is None else trial.duration.total_seconds()
            line["cells"] |= {"epoch": bisect_right(self._epochs, trial.number), "seconds": seconds}
            line["cells"] |= {"state": "REFUTED", "feasible": None} if trial.number in self._struck else {}
            line["cells"] |= {f"outputs_{name}": deepcopy(value) for name, value in trial.user_attrs.items()}
            x, line["inactive"], inside = self._locate(trial, middle)
            line["point"] = space.values(x) if inside and trial.params else None
            yield line


def _lines(
    trials: list[FrozenTrial], changes: list[int], values: list[str], shown: Places | None = None
) -> Iterator[Line]:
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
        line = _line(trial, found, values, observed=observed)
        if shown is not None:
            parts, listed = found.parts, {name: place for name, place in shown.items() if place[0] in found.parts}
            listed = {name: (family, i) for name, (family, i) in listed.items() if i < np.size(parts[family])}
            line["names"], line["values"] = [*listed], np.array([np.ravel(parts[f])[i] for f, i in listed.values()])
        yield line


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
