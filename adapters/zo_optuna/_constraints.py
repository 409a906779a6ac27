"""A trial's constraint values: how they are set, stored within the budget, and read back by name."""

import weakref
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import optuna
from optuna.trial import FrozenTrial

from zo_plugins._backend import Array, Backend
from zo_plugins._problem.constraints import UNNAMED, ConstraintLayout, families_of, join, named_arrays
from zo_plugins._storage import LONGEST_WHOLE, Truncation, encode, truncate

from ._storage import PREFIX, SUMMARY_KEY, StudyStore, read

_NAMED = "constraints:"  # the keys of Optuna 5's `Trial.set_constraint`


@dataclass
class VectorCache:
    """Carries vectors that are too long to store whole from the objective to a sampler in the same process."""

    backend: Backend
    capacity: int = 64  # trials; `CommitLog` fits it to the space once that is known
    by_trial: dict[int, dict[str, Array]] = field(default_factory=dict)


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
        parts = stored_values(store.reread(trial).system_attrs, trial.number, vectors) | parts
    _already_set.add(trial)
    store.write_summary(trial, write_values(store, trial, parts, vectors))


def write_values(store: StudyStore, trial: Any, parts: dict[str, Array], vectors: VectorCache) -> float:
    """Returns the largest value."""
    backend, layout = vectors.backend, ConstraintLayout(families_of(parts))
    rows = join(parts, layout, backend)
    largest = backend.maximum(rows)
    if np.isnan(largest):  # truncation could lose the NaN that marks the evaluation as failed
        rows = rows * np.nan
    shapes = [[family.name, family.shape] for family in layout.families]
    store.write(trial, "values", [shapes, encode(truncate(rows, Truncation.REST_MET, backend), backend)])
    if layout.whole_rows > LONGEST_WHOLE and vectors.capacity:
        vectors.by_trial[trial.number] = parts
        for number in list(vectors.by_trial)[: -vectors.capacity]:
            vectors.by_trial.pop(number, None)
    return largest


def stored_values(attributes: dict[str, Any], number: int, vectors: VectorCache) -> dict[str, Array]:
    if (whole := vectors.by_trial.get(number)) is not None:
        return whole
    backend = vectors.backend
    shapes, rows = read(attributes, number, "values", backend) or ([], [])
    parts, first, rows = {}, 0, backend.asarray(rows)
    for name, shape in shapes:
        size = int(np.prod(shape)) if shape else 1
        parts[name], first = backend.xp.reshape(rows[first : first + size], tuple(shape)), first + size
    return parts


def trial_values(trial: FrozenTrial, vectors: VectorCache) -> dict[str, Array]:
    """Every constraint of a trial, by whichever way it was given."""
    attributes, backend = trial.system_attrs, vectors.backend
    parts = stored_values(attributes, trial.number, vectors)
    if SUMMARY_KEY in attributes and not has_records(trial):  # another sampler's `constraints_func`
        listed = attributes[SUMMARY_KEY]
        parts = {UNNAMED: backend.asarray(np.nan if listed is None else listed)}
    named = sorted(key for key in attributes if key.startswith(_NAMED))  # storages differ in their order
    return parts | {key[len(_NAMED) :]: backend.asarray(attributes[key]) for key in named}


def has_records(trial: FrozenTrial) -> bool:
    return any(key.startswith(PREFIX) for key in trial.system_attrs)
