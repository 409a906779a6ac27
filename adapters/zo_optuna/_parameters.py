"""Maps Optuna's distributions, as the trials reveal them, to a space in the unit box."""

from collections.abc import Container, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
    distribution_to_json,
    json_to_distribution,
)
from optuna.trial import FrozenTrial

from zo_plugins._backend import TINY, Floats, Mask
from zo_plugins._problem.space import Space, check_places
from zo_plugins._storage import durable

_STORABLE = (type(None), int, float, str)


@durable("parameters")
@dataclass(frozen=True)
class Parameters:
    """The parameters seen in a study so far, by name, in the order of the space's variables.

    A *floating* parameter has no storable distribution: its range depends on other parameters, or its choices are
    objects. Its variable is its relative position in the range that each trial gives it, or the index of its choice.
    """

    described: dict[str, str]  # Optuna's JSON for each distribution
    floating: list[str]

    @cached_property
    def distributions(self) -> dict[str, Any]:
        return {name: json_to_distribution(text) for name, text in self.described.items()}

    @cached_property
    def searched(self) -> dict[str, BaseDistribution]:
        fixed = ((name, one) for name, one in self.distributions.items() if name not in self.floating)
        return {name: distribution for name, distribution in fixed if not distribution.single()}

    @cached_property
    def space(self) -> Space:
        return space_of(*self.distributions.values())

    def including(
        self, distributions: Mapping[str, BaseDistribution], varying: Container[str] = (), *, widen: bool = False
    ) -> "Parameters":
        """Return these parameters updated with a trial's `distributions`, or `self` if nothing is new.

        Parameters in `varying` become floating; with `widen`, their ranges grow instead.
        """
        described, floating = dict(self.described), set(self.floating)
        for name in self.changed(distributions):
            new: Any = distributions[name]
            if isinstance(new, CategoricalDistribution) and not all(isinstance(c, _STORABLE) for c in new.choices):
                new = CategoricalDistribution(range(len(new.choices)))
                floating.add(name)
            elif name in varying and widen:
                new = _hull(self.distributions[name], new)
            elif (name in varying or name in floating) and not isinstance(new, CategoricalDistribution):
                new = _positions(new, self.distributions[name])
                floating.add(name)
            described[name] = distribution_to_json(new)
        if described == self.described and len(floating) == len(self.floating):
            return self
        # Sorted, since storages differ in the order of a trial's parameters.
        return Parameters(dict(sorted(described.items())), sorted(floating))

    def changed(self, distributions: Mapping[str, BaseDistribution]) -> list[str]:
        known = self.distributions
        return [
            name
            for name, new in distributions.items()
            if (_outgrows(new, known[name]) if name in self.floating else known.get(name) != new)
        ]

    def params(self, x: Floats, actual: Mapping[str, BaseDistribution] | None = None) -> dict[str, Any]:
        """Return the parameter values at `x`. A floating parameter that is not in `actual` is given as its position."""
        pairs = zip(self.distributions.items(), self.space.values(x).tolist(), strict=True)
        found = {name: distribution.to_external_repr(value) for (name, distribution), value in pairs}
        return found | {
            name: self.value_at(name, found[name], actual[name]) for name in self.floating if actual and name in actual
        }

    def value_at(self, name: str, position: float, actual: BaseDistribution) -> Any:
        """Return a floating parameter's value at `position` in its `actual` distribution."""
        if isinstance(actual, CategoricalDistribution):
            return actual.to_external_repr(position)
        space, fraction = space_of(actual), position / self.distributions[name].high
        return actual.to_external_repr(space.values(space.lower + fraction * (space.upper - space.lower)).item())

    def _position(self, name: str, value: Any, actual: BaseDistribution, asked: float) -> float:
        """Invert `value_at`, preferring `asked` if that gives `value`. Return NaN for a single-valued numeric range."""
        internal, positions = actual.to_internal_repr(value), self.distributions[name]
        if isinstance(actual, CategoricalDistribution):
            return internal
        if actual.single():
            return np.nan
        found = _fractions(actual, np.array([internal])).item() * float(positions.high)
        return asked if self.value_at(name, asked, actual) == value else round(found) if positions.step else found

    def locate(
        self, params: Mapping[str, Any], actual: Mapping[str, BaseDistribution], default: Floats
    ) -> tuple[Floats, Mask | None, bool]:
        """Return the point of `params`, a mask of missing variables (left at `default`), and whether it is in range."""
        space, asked = self.space, self.space.values(default)
        values = np.full(len(asked), np.nan)
        for i, (name, distribution) in enumerate(self.distributions.items()):
            if name in params and name in self.floating:
                values[i] = self._position(name, params[name], actual[name], asked[i])
            elif name in params:
                values[i] = distribution.to_internal_repr(params[name])
        lacking = np.isnan(values)
        same = lacking | (values == asked)
        if same.all():
            return default, lacking if lacking.any() else None, True
        x, allowed = space.locate(np.where(same, asked, values))
        return np.where(same, default, x), lacking if lacking.any() else None, allowed

    def cell(self, params: Mapping[str, Any], actual: Mapping[str, Any], x: Floats) -> Floats | None:
        """Return the corners of the box around `x` that maps to `params`; None if no floating parameter has a step."""
        stepped = [name for name in self.floating if getattr(actual.get(name), "step", None)]
        corners = np.array([x, x])
        for name in stepped:
            own, value, i = actual[name], params[name], list(self.described).index(name)
            ends = _fractions(own, np.clip(value + np.array([[-0.5], [0.5]]) * own.step, own.low, own.high))
            if self.space.discrete[i]:  # a position exactly halfway belongs to only one of the two values
                last = self.distributions[name].high
                near = np.clip(np.round(ends * last) + np.arange(-1, 2), 0, last).ravel()
                ends = np.array([p for p in near if self.value_at(name, p, own) == value] or [x[i] * last]) / last
            corners[:, i] = min(ends.min(), x[i]), max(ends.max(), x[i])
        return corners if stepped else None


def use_own_ranges(x: Floats, trial: FrozenTrial | None, parameters: Parameters) -> None:
    """Replace each floating parameter's position in `x` with its value in the trial, in place."""
    for i, name in enumerate(parameters.described):
        if trial is not None and name in trial.params and name in parameters.floating:
            x[i] = trial.distributions[name].to_internal_repr(trial.params[name])


def space_of(*distributions: BaseDistribution) -> Space:
    low, high, step, log, categorical = zip(*map(_variable, distributions), strict=True)
    return Space.build(low, high, step=step, log=log, categorical=categorical, unit_box=True)


def _fractions(distribution: BaseDistribution, values: Floats) -> Floats:
    """Return each value's position as a fraction of the distribution's range."""
    space = space_of(distribution)
    fractions: Floats = (space.coordinates(values) - space.lower) / np.maximum(space.upper - space.lower, TINY)
    return fractions


def check_range(name: str, distribution: BaseDistribution) -> None:
    low, high, step, _, _ = _variable(distribution)
    check_places(max(abs(low), abs(high)) / step if step else 0.0, repr(name))


def _step_count(distribution: Any) -> float:
    """Return the number of steps in a range; infinite if it is continuous or logarithmic."""
    even = distribution.step and not distribution.log
    return float(round((distribution.high - distribution.low) / distribution.step)) if even else np.inf


def _positions(new: Any, old: Any) -> BaseDistribution:
    """Return a floating parameter's distribution: one position per level of its widest range, to limit duplicates."""
    steps = max(_step_count(new), _step_count(old), 1)
    return FloatDistribution(0, 1) if steps == np.inf else IntDistribution(0, int(steps))


def _outgrows(new: Any, positions: Any) -> bool:
    return not isinstance(new, CategoricalDistribution) and _step_count(new) > _step_count(positions)


def _variable(distribution: Any) -> tuple[float, float, float, bool, bool]:
    if isinstance(distribution, CategoricalDistribution):
        return 0, len(distribution.choices) - 1, 1, False, True
    return distribution.low, distribution.high, distribution.step or 0, distribution.log, False


def _hull(old: Any, new: Any) -> Any:
    if type(old) is not type(new) or isinstance(new, CategoricalDistribution) or old.log != new.log:
        return new
    aligned = old.step == new.step and not (old.step and (old.low - new.low) % old.step)
    step = old.step if aligned else 1 if isinstance(new, IntDistribution) else None
    return type(new)(min(old.low, new.low), max(old.high, new.high), log=new.log, step=step)
