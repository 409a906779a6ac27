"""Learning curves: where a trial is heading, judged by the completed trials that reported the same step."""

from bisect import bisect_right
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from optuna.trial import FrozenTrial, TrialState
from scipy.special import stdtr

from zo_plugins._backend import TINY, Floats

from ._constraints import HOST, STEP, at_a_step, constraints_of
from ._storage import SUMMARY_KEY, StudyStore, heads, read

LEAST_COMPLETED = 3  # a line and its scatter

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


def counting(store: StudyStore, *states: TrialState) -> list[FrozenTrial]:
    """Return the trials since the last `mark_changed`."""
    since = max(store.changes(), default=0)
    return [each for each in store.storage.get_all_trials(store.study_id, False, states) if each.number >= since]


class Forecast(NamedTuple):
    """Final values, by a straight line through the completed trials' values at a step and at their end."""

    mean: Floats
    error: Floats
    freedom: int

    @classmethod
    def of(cls, then: Floats, finally_: Floats, now: Floats) -> "Forecast":
        """Each column has its own line, and `now` has a row for each trial to forecast."""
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
        variances = variance * (1 + 1 / count + new**2 / np.where(flat, np.inf, squares)) + flat * new**2
        return cls(finally_.mean(axis=0) + slopes * new, np.sqrt(variances), max(count - 2, 1))

    def chance_below(self, bound: float) -> Floats:
        with np.errstate(over="ignore"):
            found: Floats = stdtr(self.freedom, (bound - self.mean + TINY**0.5) / (self.error + TINY))
        return found


def forecast_limits(completed: list[Curve], curves: list[Curve], step: int) -> tuple[Limits, Forecast] | None:
    """Forecast the limits that the first of `curves` has reported. Any that another lacks count as met."""
    if not (own := curves[0].limits(step)):
        return None

    def has_all(limits: Limits) -> bool:
        return all(name in limits and len(limits[name]) == len(own[name]) for name in own)

    def table(found: list[Limits]) -> Floats:
        met = np.full(sum(map(len, own.values())), -np.inf)
        return np.array([np.concatenate([each[name] for name in own]) if has_all(each) else met for each in found])

    peers = [each for each in completed if each.steps and each.steps[-1] >= curves[0].steps[-1]][-_COMPARED:]
    peers = [each for each in peers if has_all(each.limits(step)) and has_all(each.final)]
    if len(peers) < LEAST_COMPLETED:
        return None
    then, now = (table([each.limits(step) for each in group]) for group in (peers, curves))
    return own, Forecast.of(then, table([each.final for each in peers]), now)


def value_pairs(completed: list[Curve], step: int, sign: float) -> Floats:
    """Return `sign` times each one's value at that step and at its end. The steps may use another metric."""
    pairs = [(each.trial.intermediate_values.get(step, np.nan), each.trial.value) for each in completed]
    table = sign * np.array(pairs, float).reshape(-1, 2)
    found: Floats = table[np.isfinite(table).all(axis=1)][-_COMPARED:]
    return found


def outlook(store: StudyStore, trial: FrozenTrial, sign: float) -> tuple[float, Limits | None]:
    """Return what a search should learn from a pruned trial: `sign` times its final value, or NaN; and its limits."""
    completed, curve = [*map(curve_of, counting(store, TrialState.COMPLETE))], curve_of(trial)
    limits, broken = None, False
    if curve.steps and (found := forecast_limits(completed, [curve], curve.steps[-1])):
        (own, forecast), ends = found, np.cumsum([len(each) for each in found[0].values()])
        limits = dict(zip(own, np.split(forecast.mean[0], ends[:-1]), strict=True))
        broken = bool((forecast.mean > 0).any())
    if (step := trial.last_step) is None:
        return np.nan, limits
    (then, finally_), value = (
        np.sort(value_pairs(completed, step, sign), axis=0).T,
        sign * trial.intermediate_values[step],
    )
    if not (len(then) and np.isfinite(value)):
        return np.nan, limits
    # It gets the final value of equal rank. Past the worst, extrapolate to at most twice its distance from the best.
    excess = max(value - then[-1], 0.0)
    beyond = np.ptp(finally_) * excess / (np.ptp(then) + excess) if excess else 0.0
    met = [sign * (each.trial.value or 0.0) for each in completed if each.is_feasible]
    floor = -np.inf if broken else np.median(met or finally_)  # it was pruned for its value, so that cannot be good
    return float(max(np.interp(value, then, finally_), floor) + beyond), limits
