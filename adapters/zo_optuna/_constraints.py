"""Setting, storing and reading back a trial's constraint values."""

import json
import weakref
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import lru_cache
from itertools import count, takewhile
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import optuna
from optuna.trial import FrozenTrial

from zo_plugins._backend import Array, Backend, Floats, Indices, like, no_rows
from zo_plugins._problem.constraints import (
    UNNAMED,
    ConstraintFamily,
    ConstraintLayout,
    JoinedRows,
    by_distinct_names,
    families_of,
    is_labelled,
    joined,
    most_values,
    named_arrays,
)
from zo_plugins._problem.estimates import Estimates, estimates_in
from zo_plugins._problem.evaluation import LARGEST_VALUE
from zo_plugins._problem.scenarios import Simulator
from zo_plugins._problem.simulations import Simulations
from zo_plugins._session import UNCHECKED
from zo_plugins._storage import durable, encode

from ._long_vectors import LONGEST_WHOLE, TruncatedVector, WholeVectors, truncated
from ._storage import NAMED_KEY, NAMED_SUMMARY_KEY, PREFIX, SUMMARY_KEY, StudyStore, heads, read

HOST = Backend()

STEP, _LONGEST_AT_A_STEP = "step:", 1000  # the prefix of a step's record; and the values that it keeps of a name
SIMULATIONS = "simulations:"  # begins the name of the record of each `run_simulations` call in a trial

_LOOK_BACK = 64  # earlier trials searched for the latest list of watched constraints

# Our sampler's state for each running study, by `StudyStore.address`. Each has the sampler's `functions`.
running_samplers: "weakref.WeakValueDictionary[tuple[int, int], Any]" = weakref.WeakValueDictionary()


class Source(StrEnum):
    """The origin of a record's constraint values."""

    SET = "set"  # `set_constraints`
    RETURNED = "returned"  # `constraints_func`
    KNOWN = "known"


@durable("trial values")
@dataclass(frozen=True)
class TrialValues:
    """The constraint values of one call. Each set of names has its own record, so workers' writes cannot collide."""

    source: Source
    order: int  # of the call within its trial
    shapes: str  # JSON of each family's name and shape; one string, so that thousands of names are parsed only once
    rows: Floats | TruncatedVector  # +inf in place of NaN
    watched: Indices
    estimates: Estimates | None = None

    def parts(self, not_kept: float) -> JoinedRows:
        rows = self.rows.expanded(not_kept) if isinstance(self.rows, TruncatedVector) else self.rows
        return JoinedRows(_layout(self.shapes), rows)


@lru_cache(maxsize=16)
def _layout(shapes: str) -> ConstraintLayout:
    return ConstraintLayout([ConstraintFamily(name, shape) for name, shape in json.loads(shapes)])


def set_constraints(trial: optuna.Trial, values: Any, *, step: int | None = None) -> None:
    """Record any number of constraints of a trial in one write. A value `<= 0` is satisfied.

    `values` is a scalar, an array of any shape, or a mapping from names to those. Another call in the same trial
    adds its values, and replaces only those whose names it repeats. With a `step`, they are the values so far, for a
    pruner. They then replace those of earlier steps, and the last ones stand.
    """
    if step is not None and (isinstance(step, bool) or not isinstance(step, Integral) or int(step) < 0):
        raise ValueError(f"step must be a whole number from 0 up, as in trial.report, not {step!r}.")
    if values is None:
        raise TypeError("set_constraints needs a number, an array or a mapping of them, not None.")
    if isinstance(values, Simulator):
        kind = type(values).__name__
        raise TypeError(f"set_constraints takes values. For {kind}, call run_simulations(trial, {kind.lower()}, x).")
    if isinstance(trial, optuna.trial.FixedTrial | FrozenTrial):  # the objective is being run outside a study
        named_arrays(values, HOST)
        return
    store = StudyStore(trial.study)
    sampler, stored = running_samplers.get(store.address), store.reread(trial)
    backend = HOST if sampler is None else sampler.functions.backend
    parts = named_arrays(values, backend, UNNAMED, most_values(max(len(stored.params), 1)))
    earlier = _set_parts(_records(stored), np.nan)
    stepped: dict[str, Floats] = {} if step is None else _last_step(stored)
    if earlier and not is_labelled(values):  # they get a name of their own
        taken = [(name, earlier[name]) for name in earlier if name not in stepped]
        parts = dict(list(by_distinct_names([*taken, *parts.items()]).items())[len(taken) :])
    estimates = estimates_in(values, next(iter(parts)) if len(parts) == 1 else UNNAMED)
    largest = write_values(store, stored, Source.SET, parts, backend, sampler and sampler.functions.whole, estimates)
    largest = max(largest, largest_of({name: earlier[name] for name in earlier.keys() - parts.keys()}))
    largest = max(largest, _label(_simulations(stored)))
    # Only our own sampler revisits the trial once all its constraints are set.
    store.write_summary(trial, largest, named=sampler is None)
    if step is not None:
        so_far = at_a_step({name: backend.host(each) for name, each in parts.items()})
        store.write(trial, f"{STEP}{int(step)}", encode(stepped | so_far, HOST))


def at_a_step(parts: Mapping[str, Floats]) -> dict[str, Floats]:
    """Return the values as a learning curve keeps them: flat, and of a long array only the largest."""
    flat = {name: _failing_if_nan(each).ravel() for name, each in parts.items()}
    return {name: each if len(each) <= _LONGEST_AT_A_STEP else each.max(keepdims=True) for name, each in flat.items()}


def _last_step(trial: FrozenTrial) -> dict[str, Floats]:
    steps = [int(name.removeprefix(STEP)) for name in heads(trial.system_attrs, STEP)]
    return (read(trial, f"{STEP}{max(steps)}", HOST) if steps else None) or {}


def write_values(
    store: StudyStore,
    trial: FrozenTrial,
    source: Source,
    parts: Mapping[str, Array],
    backend: Backend,
    vectors: WholeVectors | None = None,
    estimates: Estimates | None = None,
) -> float:
    """Store the values in the trial. Return the largest, or infinity if any is NaN."""
    whole, watched = joined(parts, backend), no_rows()
    rows, largest = whole.rows, backend.maximum(whole.rows)
    if np.isnan(largest):  # NaN is reserved for values dropped by truncation
        rows, largest = backend.xp.where(backend.xp.isnan(rows), like(np.inf, rows), rows), np.inf
    shapes = json.dumps([(family.name, family.shape) for family in whole.layout.families], separators=(",", ":"))
    names = json.dumps(sorted(family.name for family in whole.layout.families))
    name = f"values:{zlib.crc32(names.encode()):08x}" if source is Source.SET else f"values:{source.value}"
    order = 1 + max((record.order for record in _records(trial)), default=0)
    if long := rows.shape[0] > LONGEST_WHOLE:
        if vectors is not None:
            vectors.keep(trial.number, order, rows, backend)
        rows, watched = truncated(rows, whole.layout, _watched_before(store, trial.number, name), backend)
    record = TrialValues(source, order, shapes, rows if long else backend.host(rows), watched, estimates)
    slot = 1 - trial.system_attrs.get(PREFIX + name, {}).get("slot", 1)
    store.write(trial, name, encode(record, HOST), slot=slot, compressed=long)
    return largest


def _watched_before(store: StudyStore, number: int, name: str) -> Indices:
    for earlier in filter(None, map(store.trial, range(number - 1, max(number - _LOOK_BACK, 0) - 1, -1))):
        if (record := read(earlier, name, HOST)) is not None:
            watched: Indices = record.watched
            return watched
    return no_rows()


def _records(trial: FrozenTrial) -> list[TrialValues]:
    """Return the trial's value records in call order."""
    found = [read(trial, name, HOST) for name in sorted(heads(trial.system_attrs, "values"))]
    return sorted((_as_record(each) for each in found if each is not None), key=lambda record: record.order)


def _as_record(found: TrialValues | list[Any]) -> TrialValues:
    """Convert the single untagged record in which formats 1 and 2 stored all of a trial's values."""
    if isinstance(found, TrialValues):
        return found
    return TrialValues(Source.SET, 0, json.dumps(found[0]), found[1], no_rows())


def _set_parts(records: list[TrialValues], not_kept: float) -> Mapping[str, Floats]:
    found = [record.parts(not_kept) for record in records if record.source is Source.SET]
    return found[0] if len(found) == 1 else {name: parts[name] for parts in found for name in parts}


def _estimates(records: list[TrialValues]) -> Estimates | None:
    """Return the records' statistics, without those whose values a later call has replaced."""
    kept = []
    for i, record in enumerate(records):
        if record.estimates is not None:
            later = {name for each in records[i + 1 :] if each.source is record.source for name in each.parts(np.nan)}
            kept.append(record.estimates[np.flatnonzero([name not in later for name in record.estimates.names])])
    return Estimates.joined(kept)


def largest_of(parts: Mapping[str, Floats]) -> float:
    return float(np.fmax.reduce(joined(parts, HOST).rows, initial=-np.inf))


class TrialConstraints(NamedTuple):
    """All constraint values of a trial, from every source."""

    parts: Mapping[str, Floats]  # by name; known constraints come last
    known: int  # the number of known families in `parts`
    is_set: bool  # whether the trial recorded any constraints, or an empty mapping
    listed: bool  # whether its only values are a list written by another sampler
    returned: bool  # whether `constraints_func` has been run on it
    truncated: bool
    legacy: bool  # whether it is in format 1 or 2, where an omitted name meant "satisfied"
    simulations: Simulations
    estimates: Estimates | None

    @property
    def simulated_label(self) -> float:
        return _label(self.simulations)

    @property
    def families(self) -> list[ConstraintFamily]:
        """The constraint families, excluding the known constraints."""
        return families_of(self.parts)[: -self.known] if self.known else families_of(self.parts)


def constraints_of(
    trial: FrozenTrial,
    not_kept: float = np.nan,
    vectors: WholeVectors | None = None,
    returned: Callable[[], Mapping[str, Floats] | None] | None = None,
) -> TrialConstraints:
    """Collect a trial's constraints. If `constraints_func` has not run on it, `returned` runs it (None on failure)."""
    attributes, records = trial.system_attrs, _records(trial)
    if vectors is not None and (whole := vectors.by_call):
        records = [replace(record, rows=whole.get((trial.number, record.order), record.rows)) for record in records]
    by_source = {record.source: record.parts(not_kept) for record in records if record.source is not Source.SET}
    legacy = any(head.get("format", 3) < 3 for head in heads(attributes).values())
    keys = sorted(key for key in attributes if key.startswith(NAMED_KEY) and key != NAMED_SUMMARY_KEY)  # a fixed order
    own = _set_parts(records, not_kept)
    known: Mapping[str, Floats] = by_source.get(Source.KNOWN, {})
    others = [(key.removeprefix(NAMED_KEY), _failing_if_nan(attributes[key])) for key in keys]
    is_set = bool(others) or any(record.source is Source.SET for record in records)
    simulations = _simulations(trial)
    simulated = {"": np.array(_label(simulations))} if simulations.digests else {}
    listed = SUMMARY_KEY in attributes and not _is_our_summary(
        trial, [own, dict(others), simulated, *by_source.values()]
    )
    late = None if returned is None or Source.RETURNED in by_source else returned()
    if late is not None:  # it may repeat what an earlier release, or another sampler, has stored
        others += [(name, late[name]) for name in late if not (legacy and name in own)]
    elif listed:
        others.append((UNNAMED, _failing_if_nan(attributes[SUMMARY_KEY])))
    others = [*by_source.get(Source.RETURNED, {}).items(), *others]
    if others or known:
        named = list(by_distinct_names([*known.items(), *own.items(), *others]).items())
        own = dict(named[len(known) :] + named[: len(known)])
    long = any(isinstance(record.rows, TruncatedVector) for record in records)
    only_listed, given = listed and late is None and not is_set, is_set or len(own) > len(known)
    return TrialConstraints(
        own,
        len(known),
        given,
        only_listed,
        Source.RETURNED in by_source,
        long,
        legacy,
        simulations,
        _estimates(records),
    )


def _simulations(trial: FrozenTrial) -> Simulations:
    digests = list(takewhile(bool, (read(trial, f"{SIMULATIONS}{family}", HOST) for family in count())))
    return Simulations(digests, all(digest.complete for digest in digests))


def _label(found: Simulations) -> float:
    """Return the largest value for Optuna's test of feasibility: positive unless all the scenarios have run."""
    return found.largest if found.complete else max(found.largest, UNCHECKED)


def _failing_if_nan(values: Any) -> Floats:
    array: Floats = np.nan_to_num(np.array(values, float), nan=np.inf, posinf=np.inf, neginf=-np.inf)
    return array


def _is_our_summary(trial: FrozenTrial, stored: list[Mapping[str, Floats]]) -> bool:
    """Whether we wrote the trial's "constraints" list. If not, it is another sampler's, or its records are lost."""
    attributes, listed = trial.system_attrs, trial.system_attrs[SUMMARY_KEY]
    if listed is None or len(listed) != 1 or not heads(attributes):
        return False
    if PREFIX + "check" in attributes or listed[0] >= LARGEST_VALUE:
        return True
    if not any(stored):  # a retry inherits the summary of the trial that died
        return bool(heads(attributes, "values"))
    return not listed[0] > max(*map(largest_of, stored), -LARGEST_VALUE)
