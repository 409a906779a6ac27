"""A trial's constraint values: how they are set, stored within the budget, and read back by name."""

import weakref
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import optuna
from optuna.trial import FrozenTrial

from zo_plugins._backend import Array, Backend
from zo_plugins._digest import LONGEST_WHOLE, digest
from zo_plugins._layout import UNNAMED, Layout, blocks_of, join, named_arrays
from zo_plugins._plain import encode

from ._storage import PREFIX, SUMMARY_KEY, StudyStore, read

_NAMED = "constraints:"  # the keys of Optuna 5's `Trial.set_constraint`


@dataclass
class Mailbox:
    """Carries vectors that are too long to store whole from the objective to a sampler in the same process."""

    backend: Backend
    capacity: int = 64
    letters: dict[int, dict[str, Array]] = field(default_factory=dict)  # by trial number


# Only a running sampler keeps a mailbox alive, so with any other sampler nothing piles up.
mailboxes: "weakref.WeakValueDictionary[tuple[int, int], Mailbox]" = weakref.WeakValueDictionary()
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
    mailbox = mailboxes.get(address(store)) or Mailbox(Backend(), 0)
    parts = named_arrays(values, mailbox.backend)
    if trial in _already_set:
        parts = stored_values(store.reread(trial).system_attrs, trial.number, mailbox) | parts
    _already_set.add(trial)
    store.write_summary(trial, write_values(store, trial, parts, mailbox))


def write_values(store: StudyStore, trial: Any, parts: dict[str, Array], mailbox: Mailbox) -> float:
    """Returns the largest value."""
    backend, layout = mailbox.backend, Layout(blocks_of(parts))
    rows = join(parts, layout, backend)
    worst = backend.maximum(rows)
    if np.isnan(worst):  # a digest could lose the NaN that marks the evaluation as failed
        rows = rows * np.nan
    shapes = [[block.name, block.shape] for block in layout.blocks]
    store.write(trial, "values", [shapes, encode(digest(rows, backend), backend)])
    if layout.whole_rows > LONGEST_WHOLE and mailbox.capacity:
        mailbox.letters[trial.number] = parts
        for number in list(mailbox.letters)[: -mailbox.capacity]:
            mailbox.letters.pop(number, None)
    return worst


def stored_values(attributes: dict[str, Any], number: int, mailbox: Mailbox) -> dict[str, Array]:
    if (letter := mailbox.letters.get(number)) is not None:
        return letter
    backend = mailbox.backend
    shapes, rows = read(attributes, number, "values", backend) or ([], [])
    parts, first, rows = {}, 0, backend.asarray(rows)
    for name, shape in shapes:
        size = int(np.prod(shape)) if shape else 1
        parts[name], first = backend.xp.reshape(rows[first : first + size], tuple(shape)), first + size
    return parts


def trial_values(trial: FrozenTrial, mailbox: Mailbox) -> dict[str, Array]:
    """Every constraint of a trial, by whichever way it was given."""
    attributes, backend = trial.system_attrs, mailbox.backend
    parts = stored_values(attributes, trial.number, mailbox)
    if SUMMARY_KEY in attributes and not has_records(trial):  # another sampler's `constraints_func`
        listed = attributes[SUMMARY_KEY]
        parts = {UNNAMED: backend.asarray(np.nan if listed is None else listed)}
    named = sorted(key for key in attributes if key.startswith(_NAMED))  # storages differ in their order
    return parts | {key[len(_NAMED) :]: backend.asarray(attributes[key]) for key in named}


def has_records(trial: FrozenTrial) -> bool:
    return any(key.startswith(PREFIX) for key in trial.system_attrs)
