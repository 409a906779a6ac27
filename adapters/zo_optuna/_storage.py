"""Records in a study's storage. Optuna has no public API for a sampler to write, so its private one is used here."""

import base64
import json
import sys
import zlib
from contextlib import AbstractContextManager
from functools import lru_cache
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from zo_plugins._backend import Backend
from zo_plugins._storage import FORMAT_VERSION, decode, format_of, migrate, reading

PREFIX = "zo:"
SUMMARY_KEY = "constraints"  # a list under this key is the one form that Optuna 4.9, 5 and the dashboard all read

# Optuna 5 reads that list as constraints named "0", "1" and so on, and lets a user's constraint of such a name win.
NAMED_KEY = "constraints:"
NAMED_SUMMARY_KEY = f"{NAMED_KEY}{PREFIX}largest"

_CHANGES_KEY = f"{PREFIX}changes"  # study attribute: the next trial's number at each `mark_changed` call
_OF_THE_POINT = (
    "values",
    "check",
    "simulations",
)  # records still valid in a copied trial; the others belong to one search
_OPEN_TRIALS = 4096
_PART = 62_000  # characters, with JSON's escapes: under the 64 kB of MySQL's TEXT


class StudyStore:
    """Reads the trials of one study, and writes records into them."""

    def __init__(self, study: optuna.Study) -> None:
        self.storage, self.study_id = study._storage, study._study_id
        self.address = id(self.storage), self.study_id

    def all_trials(self) -> list[FrozenTrial]:
        return self.storage.get_all_trials(self.study_id, deepcopy=False)

    def trial(self, number: int) -> FrozenTrial | None:
        """Return the trial, or None. Unlike a scan of the study, this does not slow down as the history grows."""
        try:
            return self.storage.get_trial(self.storage.get_trial_id_from_study_id_trial_number(self.study_id, number))
        except KeyError:
            return None

    def reread(self, trial: FrozenTrial | optuna.Trial) -> FrozenTrial:
        return self.storage.get_trial(trial._trial_id)

    def changes(self) -> list[int]:
        """Return the number of the first trial after each call of `mark_changed`."""
        return list(self.storage.get_study_system_attrs(self.study_id).get(_CHANGES_KEY, []))

    def write(
        self, trial: FrozenTrial | optuna.Trial, name: str, data: Any, *, slot: int = 0, compressed: bool = False
    ) -> None:
        """Write a record in parts. The header goes last, so a killed writer leaves no visible record.

        To replace a record, pass the other `slot` (0 or 1), so that the old one stays intact until the header changes.
        """
        text = json.dumps(data, separators=(",", ":"))
        text = base64.b64encode(zlib.compress(text.encode(), 1)).decode() if compressed else text
        crc = zlib.crc32(text.encode())
        size = max(_PART - text.count('"') - text.count("\\"), _PART // 2)
        parts = [text[start : start + size] for start in range(0, len(text), size)]
        for i, part in enumerate(parts[1:], 1):
            self.storage.set_trial_system_attr(trial._trial_id, f"{PREFIX}{name}:{slot}:{i}", part)
        head: Any = {"format": FORMAT_VERSION, "trial": trial.number, "crc": crc, "parts": len(parts), "text": parts[0]}
        self.storage.set_trial_system_attr(
            trial._trial_id, PREFIX + name, head | {"slot": slot, "compressed": compressed}
        )

    def write_summary(self, trial: FrozenTrial | optuna.Trial, largest: float, *, named: bool) -> None:
        """Store the largest constraint value for Optuna's feasibility test. NaN would pass it, so it becomes huge.

        `named` also stores it under a name that no user constraint can shadow.
        """
        limit = sys.float_info.max
        value = max(float(largest), -limit) if largest <= limit else limit
        self.storage.set_trial_system_attr(trial._trial_id, SUMMARY_KEY, [value])
        if named and hasattr(optuna.Trial, "set_constraint"):
            self.storage.set_trial_system_attr(trial._trial_id, NAMED_SUMMARY_KEY, value)


def mark_changed(study: optuna.Study) -> None:
    """Declare that the objective, its data or its constraints have changed.

    The trials so far stop counting toward `study_result`, and the search continues from the best of them.
    """
    if not isinstance(study, optuna.Study):
        raise TypeError(f"mark_changed needs a study, not {type(study).__name__}.")
    store = StudyStore(study)
    # An enqueued trial already has its number, but will run the new objective.
    started = [trial.number for trial in store.all_trials() if trial.state != TrialState.WAITING]
    if started:
        changes = sorted({*store.changes(), max(started) + 1})
        store.storage.set_study_system_attr(store.study_id, _CHANGES_KEY, changes)


def read(trial: FrozenTrial, name: str, backend: Backend) -> Any:
    """Return the record `name` of the trial, or None."""
    attributes = trial.system_attrs
    head = attributes.get(PREFIX + name)
    if head is None:
        return None
    with reading_record(name, trial.number):
        version = format_of(head)
        if head["trial"] != trial.number and not (name.startswith(_OF_THE_POINT) and is_renumbered(trial, name)):
            return None
        slot, compressed = (head["slot"], head["compressed"]) if version >= 3 else (head["crc"], False)
        text = "".join([head["text"], *(attributes[f"{PREFIX}{name}:{slot}:{i}"] for i in range(1, head["parts"]))])
        return (_parse_claim if name == "claim" else _parse)(text, head["crc"], version, compressed, backend)


def heads(attributes: dict[str, Any], kind: str = "") -> dict[str, dict[str, Any]]:
    """Return the headers of the records whose names start with `kind`, by name."""
    found = ((key, head) for key, head in attributes.items() if key.startswith(PREFIX + kind))
    return {key.removeprefix(PREFIX): head for key, head in found if isinstance(head, dict)}


def is_renumbered(trial: FrozenTrial, name: str) -> bool:
    """Whether the record was copied with its trial from another study. Records that a retry inherits do not count."""
    head, retried = trial.system_attrs.get(PREFIX + name), trial.system_attrs.get("retry_history", ())
    return isinstance(head, dict) and head.get("trial") not in [trial.number, *retried]


def _parse(text: str, crc: int, version: int, compressed: bool, backend: Backend) -> Any:
    if zlib.crc32(text.encode()) != crc:
        raise ValueError("its checksum is wrong")
    data = json.loads(zlib.decompress(base64.b64decode(text)) if compressed else text)
    return decode(migrate(data, version), backend)


# Cached: a claim is small, never changes, and is reread until its trial has been passed to the search.
_parse_claim = lru_cache(_OPEN_TRIALS)(_parse)


def reading_record(name: str, number: int) -> AbstractContextManager[None]:
    remedy = "Restore the study from a backup, or start a new one from its best parameters, with `enqueue_trial`."
    return reading(f"The record {PREFIX + name!r} of trial {number}", remedy)
