"""Records in a study's storage. Optuna gives a sampler no public way to write, so its private names are all here."""

import json
import sys
import zlib
from contextlib import AbstractContextManager
from functools import lru_cache
from typing import Any

import optuna
from optuna.trial import FrozenTrial

from zo_plugins._backend import Backend
from zo_plugins._storage import FORMAT_VERSION, decode, format_of, migrate, reading

PREFIX = "zo:"
SUMMARY_KEY = "constraints"  # a list under this key is the one form that Optuna 4.9, 5 and the dashboard all read

# Optuna 5 reads that list as constraints named "0", "1" and so on, and lets a user's constraint of such a name win.
NAMED_KEY = "constraints:"
NAMED_SUMMARY_KEY = f"{NAMED_KEY}{PREFIX}largest"

_OF_THE_POINT = ("values", "check")  # records that hold in any study; the others are part of one study's search
_OPEN_TRIALS = 4096
_PART = 62_000  # characters, with JSON's escapes: under the 64 kB of MySQL's TEXT


class StudyStore:
    """Reads the trials of one study, and writes records into them."""

    def __init__(self, study: optuna.Study) -> None:
        self.storage, self.study_id = study._storage, study._study_id

    def all_trials(self) -> list[FrozenTrial]:
        return self.storage.get_all_trials(self.study_id, deepcopy=False)

    def trial(self, number: int) -> FrozenTrial | None:
        """Unlike a scan of the study, this takes the same time however long the history is."""
        try:
            return self.storage.get_trial(self.storage.get_trial_id_from_study_id_trial_number(self.study_id, number))
        except KeyError:
            return None

    def reread(self, trial: FrozenTrial | optuna.Trial) -> FrozenTrial:
        return self.storage.get_trial(trial._trial_id)

    def write(self, trial: FrozenTrial | optuna.Trial, name: str, data: Any) -> None:
        """The head goes last, so a record whose writer was killed does not exist."""
        text = json.dumps(data, separators=(",", ":"))
        crc = zlib.crc32(text.encode())
        size = max(_PART - text.count('"') - text.count("\\"), _PART // 2)
        parts = [text[start : start + size] for start in range(0, len(text), size)]
        for i, part in enumerate(parts[1:], 1):
            self.storage.set_trial_system_attr(trial._trial_id, f"{PREFIX}{name}:{crc}:{i}", part)
        head: Any = {"format": FORMAT_VERSION, "trial": trial.number, "crc": crc, "parts": len(parts), "text": parts[0]}
        self.storage.set_trial_system_attr(trial._trial_id, PREFIX + name, head)

    def write_summary(self, trial: FrozenTrial | optuna.Trial, largest: float, *, named: bool) -> None:
        """The largest constraint value, by which Optuna judges the trial. It would take NaN for feasible.

        `named` repeats it under a name that no constraint of the user's can hide.
        """
        limit = sys.float_info.max
        value = max(float(largest), -limit) if largest <= limit else limit
        self.storage.set_trial_system_attr(trial._trial_id, SUMMARY_KEY, [value])
        if named and hasattr(optuna.Trial, "set_constraint"):
            self.storage.set_trial_system_attr(trial._trial_id, NAMED_SUMMARY_KEY, value)


def read(attributes: dict[str, Any], number: int, name: str, backend: Backend) -> Any:
    """A record of trial `number`, or None."""
    head = attributes.get(PREFIX + name)
    if head is None:
        return None
    with reading_record(name, number):
        version = format_of(head)
        if head["trial"] != number and not (name in _OF_THE_POINT and is_renumbered(attributes, number, name)):
            return None
        rest = (attributes[f"{PREFIX}{name}:{head['crc']}:{i}"] for i in range(1, head["parts"]))
        text = "".join([head["text"], *rest])
        return (_parse_claim if name == "claim" else _parse)(text, head["crc"], version, backend)


def is_renumbered(attributes: dict[str, Any], number: int, name: str) -> bool:
    """Whether the record came with its trial from another study. Those that a retry inherits are not its own."""
    head = attributes.get(PREFIX + name)
    return isinstance(head, dict) and head.get("trial") not in [number, *attributes.get("retry_history", ())]


def _parse(text: str, crc: int, version: int, backend: Backend) -> Any:
    if zlib.crc32(text.encode()) != crc:
        raise ValueError("its checksum is wrong")
    return decode(migrate(json.loads(text), version), backend)


# A claim is small and never changes, and it is read again for as long as its trial runs or waits to be told.
_parse_claim = lru_cache(_OPEN_TRIALS)(_parse)


def reading_record(name: str, number: int) -> AbstractContextManager[None]:
    remedy = "Restore the study from a backup, or start a new one from its best parameters, with `enqueue_trial`."
    return reading(f"The record {PREFIX + name!r} of trial {number}", remedy)
