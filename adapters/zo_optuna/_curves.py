"""Learning curves: where a trial is heading, judged by the completed trials that reported the same step."""

from bisect import bisect_right
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from optuna.trial import FrozenTrial, TrialState
from scipy.special import stdtr

from zo_plugins._backend import TINY, Floats, Mask
from zo_plugins._storage import encode

from ._constraints import HOST, STEP, at_a_step, constraints_of
from ._storage import SUMMARY_KEY, StudyStore, heads, read

FORECAST = "forecast"  # the record of a pruned trial
LEAST_COMPLETED = 3  # a line and its scatter

_TELLING = (0.5, 2.5)  # the share of the final values' variance that a step must explain, and its slope's t
_COMPARED = 48  # the latest completed trials
_REMEMBERED = 1024

Limits = dict[str, Floats]


@dataclass(frozen=True)
class Curve:
    """A trial, with its records decoded on demand."""

    identity: tuple[Any, ...]
    trial: FrozenTrial = field(compare=False)
    _known: dict[int, Limits] = field(default_factory=dict, compare=False)

    @cached_property
    def steps(self) -> list[int]:
        return sorted(int(name.removeprefix(STEP)) for name in heads(self.trial.system_attrs, STEP))

    @cached_property
    def final(self) -> Limits:
        return at_a_step(constraints_of(self.trial, -np.inf).parts)

    @property
    def is_feasible(self) -> bool:
        return all(value <= 0 for value in self.trial.system_attrs.get(SUMMARY_KEY) or ())

    def limits(self, step: int) -> Limits:
        """Return the latest limits that it had reported by that step."""
        if not (count := bisect_right(self.steps, step)):
            return {}
        if (step := self.steps[count - 1]) not in self._known:
            self._known[step] = read(self.trial, f"{STEP}{step}", HOST) or {}
        return self._known[step]


@lru_cache(_REMEMBERED)
def _remembered(curve: Curve) -> Curve:
    return curve


def curve_of(trial: FrozenTrial) -> Curve:
    curve = Curve((trial._trial_id, trial.datetime_start, trial.datetime_complete), trial)
    return _remembered(curve) if trial.state.is_finished() and trial.datetime_complete else curve


def completed_curves(store: StudyStore) -> list[Curve]:
    """Return those of the trials since the last `mark_changed`."""
    since, trials = (
        max(store.changes(), default=0),
        store.storage.get_all_trials(store.study_id, False, [TrialState.COMPLETE]),
    )
    return [curve_of(each) for each in trials if each.number >= since]


class Forecast(NamedTuple):
    """Final values, by a straight line through the completed trials' values at a step and at their end."""

    mean: Floats
    error: Floats
    freedom: int
    telling: Mask  # whether the step clearly says something about the end

    @classmethod
    def of(cls, then: Floats, finally_: Floats, now: Floats) -> "Forecast":
        """Each column has its own line, and `now` has one row."""
        then, finally_, now = (np.clip(each, -1e100, 1e100) for each in (then, finally_, now))
        count, x, y, new = (
            len(then),
            then - then.mean(axis=0),
            finally_ - finally_.mean(axis=0),
            now - then.mean(axis=0),
        )
        squares = np.sum(x * x, axis=0)
        flat = squares <= 1e-24 * np.sum(then * then, axis=0)  # then a different value is taken to stay different
        slopes = np.where(flat, 1.0, np.maximum(np.sum(x * y, axis=0) / (squares + TINY), 0.0))
        variance = np.sum((y - slopes * x) ** 2, axis=0) / max(count - 2, 1)
        explained = slopes**2 * squares
        telling = flat | (
            (explained >= _TELLING[0] * np.sum(y * y, axis=0)) & (explained >= _TELLING[1] ** 2 * variance)
        )
        variances = variance * (1 + 1 / count + new**2 / np.where(flat, np.inf, squares)) + flat * new**2
        return cls(finally_.mean(axis=0) + slopes * new, np.sqrt(variances), max(count - 2, 1), telling)

    def chance_below(self, bound: float) -> Floats:
        """Return at least even chances where the step is not telling, or every trial would be written off unseen."""
        with np.errstate(over="ignore"):
            found: Floats = stdtr(self.freedom, (bound - self.mean + TINY**0.5) / (self.error + TINY))
        return np.where(self.telling, found, np.maximum(found, 0.5))


def forecast_limits(completed: list[Curve], curve: Curve) -> tuple[Limits, Forecast] | None:
    """Return the limits that a trial has reported last, and their forecast, if enough others have got as far."""
    if not curve.steps or not (own := curve.limits(step := curve.steps[-1])):
        return None

    def has_all(limits: Limits) -> bool:
        return all(name in limits and len(limits[name]) == len(own[name]) for name in own)

    def table(found: list[Limits]) -> Floats:
        return np.array([np.concatenate([each[name] for name in own]) for each in found])

    peers = [each for each in completed if each.steps and each.steps[-1] >= step][-_COMPARED:]
    peers = [each for each in peers if has_all(each.limits(step)) and has_all(each.final)]
    if len(peers) < LEAST_COMPLETED:
        return None
    then, finally_ = table([each.limits(step) for each in peers]), table([each.final for each in peers])
    return own, Forecast.of(then, finally_, table([own]))


def forecast_value(completed: list[Curve], trial: FrozenTrial, sign: float) -> Forecast | None:
    """Forecast `sign` times the trial's value. Its steps may report another metric, in the same direction."""
    if (step := trial.last_step) is None or not np.isfinite(now := sign * trial.intermediate_values[step]):
        return None
    pairs = [(each.trial.intermediate_values.get(step, np.nan), each.trial.value) for each in completed]
    table = sign * np.array(pairs, float).reshape(-1, 2)
    if len(table := table[np.isfinite(table).all(axis=1)][-_COMPARED:]) < LEAST_COMPLETED:
        return None
    return Forecast.of(table[:, :1], table[:, 1:], np.array([[now]]))


def best_value(completed: list[Curve], sign: float, default: float) -> float:
    """Return `sign` times the best feasible value."""
    values = (sign * each.trial.values[0] for each in completed if each.is_feasible)
    return float(min(values, default=default))


def write_outlook(store: StudyStore, trial: FrozenTrial, sign: float) -> None:
    value, limits = _outlook(store, store.reread(trial), sign)
    store.write(trial, FORECAST, encode({"value": value, "limits": limits}, HOST))


def _outlook(store: StudyStore, trial: FrozenTrial, sign: float) -> tuple[float, Limits | None]:
    """Return what a search should learn from a pruned trial: `sign` times its final value, or NaN; and its limits."""
    completed, limits = completed_curves(store), None
    if found := forecast_limits(completed, curve_of(trial)):
        own, forecast = found
        limits = dict(zip(own, np.split(forecast.mean[0], np.cumsum([*map(len, own.values())])[:-1]), strict=True))
    if (value := forecast_value(completed, trial, sign)) is None:
        return np.nan, limits
    broken = limits is not None and any((each > 0).any() for each in limits.values())
    floor = -np.inf if broken else best_value(completed, sign, -np.inf)  # a forecast must not lead the search
    return max(value.mean.item(), floor), limits
