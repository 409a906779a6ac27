"""A trial's constraint values: how they are set, stored within the budget, and read back by name."""

import weakref
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import optuna
from optuna.trial import FrozenTrial

from zo_plugins._backend import Array, Backend, like
from zo_plugins._problem.constraints import (
    UNNAMED,
    ConstraintFamily,
    ConstraintLayout,
    JoinedRows,
    by_distinct_names,
    joined,
    named_arrays,
)
from zo_plugins._problem.evaluation import LARGEST_VALUE
from zo_plugins._storage import LONGEST_WHOLE, Truncation, encode, truncate

from ._storage import NAMED_KEY, NAMED_SUMMARY_KEY, PREFIX, SUMMARY_KEY, StudyStore, read


@dataclass
class VectorCache:
    """Carries values from the objective to a sampler in the same process: faster than the storage, and always whole."""

    backend: Backend
    capacity: int = 64  # trials; `CommitLog` fits it to the space once that is known
    by_trial: dict[int, JoinedRows] = field(default_factory=dict)


# Only a running sampler keeps its cache alive, so with any other sampler nothing piles up.
vector_caches: "weakref.WeakValueDictionary[tuple[int, int], VectorCache]" = weakref.WeakValueDictionary()
# Only a second call in one trial has to read the storage.
_already_set: "weakref.WeakSet[optuna.Trial]" = weakref.WeakSet()


def address(store: StudyStore) -> tuple[int, int]:
    return id(store.storage), store.study_id


def set_constraints(trial: optuna.Trial, values: Any) -> None:
    """Record any number of constraints of a trial in one write. A value `<= 0` is satisfied.

    `values` is a scalar, an array of any shape, or a mapping from names to those. Another call in the same trial
    adds its names, and replaces those that it repeats.
    """
    if values is None:
        raise TypeError("set_constraints needs a number, an array or a mapping of them, not None.")
    if isinstance(trial, optuna.trial.FixedTrial | FrozenTrial):  # the objective is being tried out, with no study
        return
    store = StudyStore(trial.study)
    vectors = vector_caches.get(address(store)) or VectorCache(Backend(), 0)
    parts = named_arrays(values, vectors.backend)
    if trial in _already_set:
        parts = {**stored_values(store.reread(trial).system_attrs, trial.number, vectors), **parts}
    _already_set.add(trial)
    # Only our own sampler gets another look at the trial, once all of its constraints are set.
    store.write_summary(trial, write_values(store, trial, parts, vectors), named=address(store) not in vector_caches)


def write_values(store: StudyStore, trial: Any, parts: Mapping[str, Array], vectors: VectorCache) -> float:
    """Returns the largest value."""
    backend, whole = vectors.backend, joined(parts, vectors.backend)
    rows, largest = whole.rows, backend.maximum(whole.rows)
    if np.isnan(largest):  # truncation could lose the NaN that marks the evaluation as failed
        rows = backend.xp.where(backend.xp.isnan(rows), like(np.inf, rows), rows)
    shapes = [(family.name, family.shape) for family in whole.layout.families]
    store.write(trial, "values", [shapes, encode(truncate(rows, Truncation.REST_MET, backend), backend)])
    if vectors.capacity or rows.shape[0] <= LONGEST_WHOLE:  # workers must agree on what they know of a long one
        vectors.by_trial[trial.number] = JoinedRows(whole.layout, rows)
        for number in list(vectors.by_trial)[: -max(vectors.capacity, 1)]:
            vectors.by_trial.pop(number, None)
    return largest


def stored_values(attributes: dict[str, Any], number: int, vectors: VectorCache) -> JoinedRows:
    if (whole := vectors.by_trial.get(number)) is not None:
        return whole
    shapes, rows = read(attributes, number, "values", vectors.backend) or ([], [])
    layout = ConstraintLayout([ConstraintFamily(name, shape) for name, shape in shapes])
    return JoinedRows(layout, vectors.backend.asarray(rows))


def trial_values(trial: FrozenTrial, vectors: VectorCache) -> Mapping[str, Array]:
    """Every constraint of a trial, by whichever way it was given."""
    attributes, backend = trial.system_attrs, vectors.backend
    named = sorted(key for key in attributes if key.startswith(NAMED_KEY) and key != NAMED_SUMMARY_KEY)  # in one order
    stored = stored_values(attributes, trial.number, vectors)
    others = [(key.removeprefix(NAMED_KEY), backend.asarray(attributes[key])) for key in named]
    arrays = [stored.rows] * bool(stored) + [rows for _, rows in others]
    if SUMMARY_KEY in attributes and not _is_our_summary(trial, arrays, backend):
        listed = attributes[SUMMARY_KEY]
        others.append((UNNAMED, backend.asarray(np.nan if listed is None else listed)))
    return by_distinct_names([*stored.items(), *others]) if others else stored


def _is_our_summary(trial: FrozenTrial, parts: list[Array], backend: Backend) -> bool:
    """If not, the list is from another sampler's `constraints_func`, or all that is left of a trial's records."""
    attributes, listed = trial.system_attrs, trial.system_attrs[SUMMARY_KEY]
    if listed is None or len(listed) != 1 or not has_records(trial):
        return False
    if PREFIX + "check" in attributes or listed[0] >= LARGEST_VALUE:
        return True
    if not parts:  # a retry inherits the summary of the trial that died
        return PREFIX + "values" in attributes
    largest = backend.maximum(backend.xp.concat([backend.xp.reshape(rows, (-1,)) for rows in parts]))
    return not listed[0] > max(largest, -LARGEST_VALUE)


def has_set_constraints(trial: FrozenTrial, parts: Mapping[str, Array]) -> bool:
    """An empty mapping counts: it leaves out every name, so all are met."""
    return bool(parts) or PREFIX + "values" in trial.system_attrs


def has_records(trial: FrozenTrial) -> bool:
    return any(key.startswith(PREFIX) for key in trial.system_attrs)
