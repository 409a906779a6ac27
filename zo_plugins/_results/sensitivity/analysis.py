"""`what_if` and `importances`, from a result's log."""

import re
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from ..._backend import TINY, Floats
from ..._foreign import to_host
from ..._methods.surrogate.design import uniform
from ..._problem.space import Space
from ..evaluations import Line
from .landscape import Landscape
from .quadratic import MOST_VARIABLES, Quadratic
from .survey import Survey, counting, has_all, objectives_of, of_log

_WINDOW = 0.2  # of a variable's range, on each side of a good point
_GOOD, _DRAWS = 0.25, 256  # the share of the points that are good, and the samples around them
_CHANCE = 0.8  # that a predicted point is feasible
_LISTED = 20
_PART = re.compile(r"$|\[|\.| \((upper|lower)\)$")


class Analysis:
    """The log of one result, and the models that have been fitted to it so far."""

    def __init__(self, result: Any) -> None:
        if not np.isfinite(result.fun).all():
            raise ValueError("No evaluation that still counts has succeeded, so there is nothing to learn from.")
        if (facts := result.get("history", {}).get("analysis")) is None or "lines" not in vars(result):
            raise ValueError(
                "This result is a callback's, a certificate, or an earlier release's. Use the study's or the run's own."
            )
        self._result, self._facts, self._lines = result, facts, vars(result)["lines"]
        self._space, self._signs = Space(**deepcopy(facts["space"])), np.where(result.maximize, -1.0, 1.0)

    @cached_property
    def _log(self) -> list[tuple[Line, Floats]]:
        return list(counting(self._lines, self._space, self._facts["epoch"]))

    @cached_property
    def _names(self) -> list[str]:
        """The constraints' names, if the log holds all that decide what is feasible."""
        own = (line for line, _ in self._log if line["cells"]["number"] == self._facts["number"])
        line = next(own, None) if self._facts["whole"] else None
        return line["names"] if line is not None and has_all(line, line["names"]) else []

    @cached_property
    def _survey(self) -> Survey | None:
        return of_log(self._log, self._facts["x"], self._signs, self._names)

    @cached_property
    def _quadratic(self) -> Quadratic | None:
        space, survey = self._space, self._survey
        smooth = self._facts["smooth"] and not space.categorical.any() and space.dimension <= MOST_VARIABLES
        if survey is None or not smooth or survey.inactive[0].any() or survey.succeeded.sum() <= space.ordered.sum():
            return None
        return Quadratic.of(survey, self._facts["scales"])

    @cached_property
    def _landscape(self) -> Landscape | None:
        return None if self._survey is None else Landscape.of(self._space, self._survey)

    def what_if(self, relaxed: Mapping[str, float]) -> dict[str, Any]:
        relaxed, result, sign = self._checked(relaxed), self._result, float(self._signs)
        answer = result.shortlist(1)[0] | {"source": "seen"}
        if not self._names:
            return self._by_prices(relaxed, answer)
        amounts = _amounts(self._names, relaxed)
        seen = self._seen(amounts, answer)
        value = np.inf if seen is None else sign * seen["fun"]
        if amounts.any() and (found := self._predicted(amounts)) is not None and found[1] < value:
            x, f, chance = found
            return self._entry(self._space.values(x), sign * f, chance, "predicted")
        return seen or answer | {"chance_feasible": 0.0}

    def _checked(self, relaxed: Any) -> dict[str, float]:
        if "front" in self._result:
            raise ValueError("what_if needs one objective. For a front, `result.table()` names each point's limits.")
        if not isinstance(relaxed, Mapping):
            raise TypeError(f'what_if needs amounts by name, as in {{"latency": 2.0}}, not {type(relaxed).__name__}.')
        result, found = self._result, {str(name): to_host(amount) for name, amount in relaxed.items()}
        names = [*self._names, *result.table()["name"], *result.constraints, *result.history["spans"]]
        for key, amount in found.items():
            if isinstance(amount, bool) or not (isinstance(amount, Real) and not np.isnan(float(amount))):
                raise ValueError(f"The amount for {key!r} must be a number, not {amount!r}.")
            family = key.partition("[")[0] if not self._names else key  # its entries may not be listed
            if not any(_covers(family, name) for name in names):
                raise ValueError(f"There is no limit {key!r}. The names are {list(result.constraints)[:_LISTED]}.")
        return {key: float(amount) for key, amount in found.items()}

    def _seen(self, amounts: Floats, answer: dict[str, Any]) -> dict[str, Any] | None:
        """Return the best logged point that meets the new limits. Under noise that would only be the luckiest."""
        own, noisy = self._facts["number"], self._facts["noisy"]
        lines = [line for line, _ in self._log if has_all(line, self._names) and line["cells"]["state"] == "COMPLETE"]
        lines = [line for line in lines if not noisy or (line["cells"]["number"] == own and self._result.feasible)]
        met: list[Any] = [line for line in lines if np.all(np.less_equal(line["values"] + 0.0, amounts))]  # type: ignore[operator]
        if not (best := min(met, key=lambda line: self._signs * objectives_of(line)[0], default=None)):
            return None
        f, number = float(objectives_of(best)[0]), best["cells"]["number"]
        if self._result.feasible and any(line["cells"]["number"] == own for line in met) and f == self._result.fun:
            return answer
        return answer if noisy else self._entry(best["point"], f, 1.0, "seen", number)

    def _predicted(self, amounts: Floats) -> tuple[Floats, float, float] | None:
        """Return a model's best point, its value and its chance, unless the model could do as well as things are."""
        if (survey := self._survey) is None:
            return None
        amounts = np.clip(amounts[survey.rows], -1e100, 1e100)
        if self._quadratic is not None:
            found = self._quadratic.optimum(self._space, amounts)
            return None if found is None else (*found, np.nan)
        if (now := self._landscape) is None:
            return None
        then = Landscape.of(self._space, replace(survey, values=survey.values - amounts), now) or now
        x, _ = then.search(chance=_CHANCE, reach=_WINDOW)
        if not len(x) or (self._result.feasible and amounts.min() >= 0 and not now.breaks(x[0], amounts > 0)):
            return None
        same = (np.isclose(x[0], survey.x, rtol=1e-9, atol=1e-12) | survey.inactive).all(axis=1)
        if same.any() and not self._facts["noisy"]:  # then the log knows better
            return None
        return x[0], float(then.value(x[:1])[0]), float(np.exp(then.log_chance(x[:1])[0]))

    def _by_prices(self, relaxed: dict[str, float], answer: dict[str, Any]) -> dict[str, Any]:
        """Without the values of all the limits there is only the first-order estimate, and no point."""
        table = self._result.table()
        if not (self._result.feasible and (self._result.success or table["price"].any())):
            raise ValueError(
                "what_if needs either the values of all the limits in the log, or a feasible answer with prices. "
                "This run has neither: allow more evaluations, or run it again with the new limits."
            )
        priced = np.flatnonzero(table["price"])
        change = float(table["price"][priced] @ _amounts(table["name"], relaxed)[priced])
        predicted = {"x": None, "fun": self._result.fun + change, "chance_feasible": np.nan, "source": "predicted"}
        return predicted if change else answer

    def _entry(self, point: Floats, f: float, chance: float, source: str, number: int | None = None) -> dict[str, Any]:
        """A pickled result has lost the front end's way to name a point."""
        named = self._lines.label(point, number) if hasattr(self._lines, "label") else {}
        return {"x": point.copy(), "fun": f, "chance_feasible": chance, **named, "source": source}

    def importances(self) -> dict[str, float]:
        shares = np.zeros(self._space.dimension)
        for objective in range(self._signs.size):
            effects = self._effects(objective)
            shares += effects / (effects.sum() + TINY) / self._signs.size
        names = self._facts["variables"]
        return {names[i]: float(shares[i]) for i in np.argsort(-shares, kind="stable")}

    def _effects(self, objective: int) -> Floats:
        """Return each variable's total effect (Jansen, 1999): the mean squared change when it alone is drawn anew."""
        if (smooth := self._quadratic) is not None:
            space, good, scales = self._space, smooth.centre[None], smooth.scales

            def predict(x: Floats) -> Floats:
                return replace(smooth, weights=smooth.weights[:, :1]).changes((x - smooth.centre) / scales)[:, 0]

        else:
            survey = None if self._survey is None else replace(self._survey, f=self._survey.f[:, [objective]])
            if survey is None or (rough := Landscape.of(self._space, survey)) is None:
                raise ValueError("importances needs at least 4 distinct points, and at most 400 variables.")
            order = survey.order()
            space, good = rough.space, survey.x[order[: max(int(_GOOD * survey.succeeded.sum()), 1)]]
            scales, predict = space.upper - space.lower, rough.value
        rng = np.random.default_rng(0)
        centres = good[rng.integers(len(good), size=_DRAWS)]
        base, other = (_around(space, centres, scales, rng) for _ in range(2))
        base, before = (base := np.where(space.categorical, centres, base)), predict(base)
        alone = (np.where(np.arange(space.dimension) == i, other, base) for i in range(space.dimension))
        return np.array([np.mean((predict(x) - before) ** 2) for x in alone])


def _around(space: Space, centres: Floats, scales: Floats, rng: np.random.Generator) -> Floats:
    """Draw from a window around each centre, which is shifted to lie within the bounds. Draw any category."""
    width = np.minimum(2 * np.maximum(_WINDOW * scales, space.spacing(centres[0])), space.upper - space.lower)
    starts = np.maximum(np.minimum(centres - width / 2, space.upper - width), space.lower)
    moved = space.snap(starts + width * rng.random(centres.shape))
    return np.where(space.categorical, uniform(space, len(centres), rng), moved) if space.categorical.any() else moved


def _covers(key: str, name: str) -> bool:
    """Whether `key` is that limit's name or its family's, with or without a scenario's name in front."""
    return any(each.startswith(key) and _PART.match(each, len(key)) for each in (name, name.rpartition(": ")[2]))


def _amounts(names: list[str], relaxed: dict[str, float]) -> Floats:
    """Return the amount for each name, from the most specific key that covers it."""
    keys = sorted(relaxed, key=len, reverse=True)
    return np.array([next((relaxed[key] for key in keys if _covers(key, name)), 0.0) for name in names])
