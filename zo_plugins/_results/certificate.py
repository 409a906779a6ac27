"""`certify`: test a few of a search's points on unseen data, and return the best that passes.

The candidates are fixed before the data is seen, and go from safe to bold. Each is tested at the full level, and the
first failure ends the sequence (Angelopoulos and others, Learn then Test, 2021). The points of a front are equally
bold, so each stakes half of the level that is left, and only a failure uses its stake up.
"""

import importlib
import re
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._backend import Backend
from .._kernels.pareto import most_balanced
from .._methods.common.protocol import Status
from .._problem.constraints import JoinedRows, joined, named_arrays
from .._problem.estimates import Estimates, estimates_in
from .._problem.functions import objective_value
from .._problem.replications import check_share
from .._problem.space import Space
from .._statistics.confidence import chance_to_pass, upper_bounds
from .._statistics.validation import aimed_values, percent, too_few_rows
from .estimates import columns_at, shortfall
from .front_views import spread
from .result import Result

_CHANCES = (0.97, 0.85, 0.65, 0.4, 0.15)  # of passing: the best point that has each is a candidate
_WITHOUT_ESTIMATES = 4  # candidates, if the search had plain numbers as its constraints
_OF_A_FRONT = 8
_UNNAMED = re.compile(r"(c|fun)[\d\[\]]*( \(\d+\))?")
_HOST = Backend()


class _Candidate(NamedTuple):
    """A point to test."""

    fields: dict[str, Any]  # `x` and `fun` and, where they exist, `params` and `trial`
    seen: Estimates | None  # by the search


class _Test(NamedTuple):
    """One candidate on the unseen data."""

    fields: dict[str, Any]
    found: Estimates
    level: float
    constraints: dict[str, Any]  # by name: a bound less its limit, or a plain value
    broken: str | None  # a plain constraint

    @property
    def shown(self) -> bool:
        return bool((upper_bounds(self.found, self.level) <= self.found.limit).all())

    @property
    def passed(self) -> bool:
        return self.shown and self.broken is None


def certify(study_or_result: Any, evaluate: Callable[[Any], Any], *, confidence: float = 0.9) -> Result:
    """Test a few candidates on unseen data, and return the best that passes. The data must be used only this once.

    Args:
        study_or_result: An Optuna study, or a result from any front end.
        evaluate: Gets a candidate's `params` or, without names, its `x`. It returns the limits on the unseen data,
            with `mean_at_most` for those that are sampled, or `(f, limits)`.
        confidence: The result is feasible, and yet breaks a limit, with a probability of at most 1 - confidence.

    Returns:
        A result that is `feasible` only if a candidate has passed. Otherwise its message says what would help.
    """
    wealth = 1 - check_share(confidence, "confidence")
    if not callable(evaluate):
        raise TypeError(f"evaluate must be a function of the parameters, not {type(evaluate).__name__}.")
    result, tests = _result_of(study_or_result), []
    highs: dict[str, float] = {}  # the largest loss that the search has seen, by limit
    for seen in result.history["estimates"].values():
        highs |= {
            name: max(high, highs.get(name, high)) for name, high in zip(seen["names"], seen["high"], strict=True)
        }
    for candidate in _of_a_front(result, wealth) if "front" in result else _ladder(result, wealth):
        try:
            tests.append(test := _test(candidate, evaluate, wealth / 2 if "front" in result else wealth, highs))
        except BaseException as error:
            error.result = _certificate(result, tests, confidence)  # type: ignore[attr-defined]
            error.add_note(f"The result of the {len(tests)} tests so far is this exception's `result`.")
            raise
        if (wealth := wealth - test.level * (not test.shown)) <= 0:
            break
    return _certificate(result, tests, confidence)


def _result_of(given: Any) -> Result:
    if not isinstance(given, Result):
        if not hasattr(given, "get_trials"):
            raise TypeError(f"certify needs an Optuna study or a result, not {type(given).__name__}.")
        given = importlib.import_module("zo_optuna").study_result(given)
    if given.status in (Status.CERTIFIED, Status.UNCERTIFIED):
        raise ValueError("This result is a certificate already. Pass the study or the search's own result.")
    if "estimates" not in given.get("history", {}):
        raise ValueError("This result is a callback's, or an earlier release's. Get it anew from the study or the run.")
    result: Result = given
    return result


def _seen(result: Result, number: int) -> Estimates | None:
    stored = result.history["estimates"].get(number)
    return None if stored is None else Estimates(**stored)


def _ladder(result: Result, level: float) -> list[_Candidate]:
    """Return candidates that get better and bolder, among the points that meet every other constraint."""
    if (found := result.history["evidence"]) is None:
        return []
    seen, f = [_seen(result, number) for number in found["ids"].tolist()], found["f"]
    usable = np.flatnonzero(found["met"])
    if any(seen[i] for i in usable):
        chances = np.array([chance_to_pass(each, level) if each else -1.0 for each in seen])
        usable = usable[np.lexsort((-chances[usable], f[usable]))]
        least = np.minimum(_CHANCES, chances[usable].max())
        chosen = [next(i for i in usable if chances[i] >= chance) for chance in least] + [0] * bool(result.feasible)
        chosen.sort(key=lambda i: -chances[i])
    else:
        usable = usable[np.lexsort((found["largest"][usable], f[usable]))]
        safer = usable[np.unique(np.minimum.accumulate(found["largest"][usable]), return_index=True)[1]]
        chosen = list(safer[np.linspace(0, len(safer) - 1, min(len(safer), _WITHOUT_ESTIMATES)).astype(int)])
    chosen = [i for k, i in enumerate(chosen) if f[i] < f[chosen[:k]].min(initial=np.inf)]
    space, sign = Space(**deepcopy(found["space"])), -1.0 if result.maximize else 1.0
    labels = found.get("labels") or [{}] * len(f)
    return [_Candidate({"x": space.values(found["x"][i]), "fun": sign * f[i], **labels[i]}, seen[i]) for i in chosen]


def _of_a_front(result: Result, level: float) -> list[_Candidate]:
    found = [_Candidate(dict(point), _seen(result, point.evaluation)) for point in spread(result, _OF_A_FRONT)]
    return sorted(found, key=lambda each: -chance_to_pass(each.seen, level) if each.seen else 0.0)


def _test(candidate: _Candidate, evaluate: Callable[[Any], Any], level: float, highs: dict[str, float]) -> _Test:
    fields = candidate.fields
    limits = evaluate(deepcopy(fields["params"] if "params" in fields else fields["x"]))
    if isinstance(limits, tuple) and len(limits) in (2, 3) and estimates_in(limits[0]) is None:
        if not isinstance(limits[0], Mapping) and np.ndim(fields["fun"]) == 0:
            fields = fields | {"fun": objective_value(limits[0])}
        limits = limits[1]
    if (found := estimates_in(limits)) is None:
        raise ValueError(
            "evaluate returned no limit from mean_at_most, so there is no sample to draw any confidence from. "
            "Return its value as it is, without arithmetic on it."
        )
    expected = [] if candidate.seen is None else candidate.seen.names
    lacking = [name for name in expected if name not in found.names and not _UNNAMED.fullmatch(name)]
    if lacking or len(expected) > len(found.names):
        raise ValueError(
            f"The search had the limit {(lacking or expected)[-1]!r}, which evaluate did not return. It must return "
            f"every limit from mean_at_most, and the unseen data must hold every group. It gave {found.names[:8]}."
        )
    whole = joined(named_arrays(limits, _HOST), _HOST)
    values, places = whole.rows.copy(), {name: i for i, name in enumerate(whole.layout.row_names)}
    plain = np.ones(len(values), bool)
    given, found = aimed_values(found), _with_seen_values(found, highs)
    for name, aimed, bound in zip(found.names, given, upper_bounds(found, level) - found.limit, strict=True):
        if name in places and values[places[name]] == aimed:
            plain[places[name]], values[places[name]] = False, bound
    broken = next((whole.layout.row_names[i] for i in np.flatnonzero(plain & ~(values <= 0))), None)
    if np.isnan(fields["fun"]).any():
        raise ValueError("evaluate returned NaN as the objective.")
    return _Test(
        fields, found, level, {name: each[()] for name, each in JoinedRows(whole.layout, values).items()}, broken
    )


def _with_seen_values(found: Estimates, highs: dict[str, float]) -> Estimates:
    """A constant sample has only missed the larger losses that the search saw."""
    high = np.maximum(found.high, [highs.get(name, -np.inf) for name in found.names])
    silent = (found.spread == 0) & (found.mean == found.low) & (high > found.high)
    return replace(found, high=np.where(silent, high, found.high), binary=found.binary | silent)


def _certificate(result: Result, tests: list[_Test], confidence: float) -> Result:
    """Return a copy of the search's result, with the verdict of the tests in place of its own."""
    passed, signs = [test for test in tests if test.passed], np.where(result.maximize, -1.0, 1.0)
    found, none = Result(result), np.zeros(0)
    object.__setattr__(found, "__dict__", dict(vars(result)))
    values = np.array([signs * test.fields["fun"] for test in passed]).reshape(len(passed), signs.size)
    best = passed[most_balanced(values, values)[0] if "front" in result else values.argmin()] if passed else None
    shown = best or (tests[0] if tests else None)
    found.update(feasible=bool(passed), success=bool(passed), confidence=confidence, kkt=None, estimates=columns_at([]))
    found.update(status=Status.CERTIFIED if passed else Status.UNCERTIFIED, message=_message(tests, confidence))
    found.update(active=none.astype(np.int64), names=[], active_values=none, p=none, multipliers=none)
    found.update(history=result.history | {"evidence": None, "analysis": None, "spans": {}})
    if shown is not None:
        found.update({key: shown.fields[key] for key in ("x", "fun", "params", "trial") if key in shown.fields})
        largest = max(np.max(each, initial=0.0) for each in shown.constraints.values())
        found.update(estimates=columns_at([(shown.found, shown.level)]), constraints=shown.constraints, maxcv=largest)
    if "front" in result:
        numbers = {test.fields["evaluation"] for test in passed}
        found.update(front=[point for point in result.front if point.evaluation in numbers])
    return found


def _missed(last: _Test) -> str:
    if last.shown or np.ndim(last.fields["fun"]):
        return ""
    return f" One with the value {last.fields['fun']:.6g} failed: {shortfall(last.found, last.level, 'rows')}"


def _message(tests: list[_Test], confidence: float) -> str:
    count, level = sum(test.passed for test in tests), percent(confidence)
    if count:
        return (
            f"Certified: every limit holds with {level} confidence. Of the {len(tests)} candidates that were tested on "
            f"the unseen data, {count} passed."
        ) + _missed(tests[-1])
    if not tests:
        return "Not certified: no point is known to meet the other constraints, so the unseen data was not used."
    first = tests[0]
    cause = too_few_rows(first.found, first.level) or shortfall(first.found, first.level, "rows")
    return (
        f"Not certified: no candidate passed at {level} confidence, and x is the safest. "
        + (f"It breaks {first.broken!r}." if first.shown else cause)
        + " Another attempt needs new data."
    )
