"""A trial's constraint values: how they are set, stored within the budget, and read back by name."""

import weakref
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import optuna
from optuna.trial import FrozenTrial

from zo_plugins._backend import Array, Backend, like
from zo_plugins._problem.constraints import (
    UNNAMED,
    ConstraintLayout,
    by_distinct_names,
    families_of,
    join,
    named_arrays,
)
from zo_plugins._problem.evaluation import LARGEST_VALUE
from zo_plugins._storage import LONGEST_WHOLE, Truncation, encode, truncate

from ._storage import NAMED_KEY, NAMED_SUMMARY_KEY, PREFIX, SUMMARY_KEY, StudyStore, read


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
    # Only our own sampler gets another look at the trial, once all of its constraints are set.
    store.write_summary(trial, write_values(store, trial, parts, vectors), named=address(store) not in vector_caches)


def write_values(store: StudyStore, trial: Any, parts: dict[str, Array], vectors: VectorCache) -> float:
    """Returns the largest value."""
    backend, layout = vectors.backend, ConstraintLayout(families_of(parts))
    rows = join(parts, layout, backend)
    largest = backend.maximum(rows)
    if np.isnan(largest):  # truncation could lose the NaN that marks the evaluation as failed
        rows = backend.xp.where(backend.xp.isnan(rows), like(np.inf, rows), rows)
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
    named = sorted(key for key in attributes if key.startswith(NAMED_KEY) and key != NAMED_SUMMARY_KEY)  # in one order
    parts = [
        *stored_values(attributes, trial.number, vectors).items(),
        *((key.removeprefix(NAMED_KEY), backend.asarray(attributes[key])) for key in named),
    ]
    if SUMMARY_KEY in attributes and not _is_our_summary(trial, [rows for _, rows in parts], backend):
        listed = attributes[SUMMARY_KEY]
        parts.append((UNNAMED, backend.asarray(np.nan if listed is None else listed)))
    return by_distinct_names(parts)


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


def has_set_constraints(trial: FrozenTrial, parts: dict[str, Array]) -> bool:
    """An empty mapping counts: it leaves out every name, so all are met."""
    return bool(parts) or PREFIX + "values" in trial.system_attrs


def has_records(trial: FrozenTrial) -> bool:
    return any(key.startswith(PREFIX) for key in trial.system_attrs)
