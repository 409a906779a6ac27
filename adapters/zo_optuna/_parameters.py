"""Optuna's distributions as a space in the unit box, learned from the trials."""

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

from zo_plugins._backend import TINY, Floats, Mask
from zo_plugins._problem.space import Space, check_places
from zo_plugins._storage import durable

_STORABLE = (type(None), int, float, str)


@durable("parameters")
@dataclass(frozen=True)
class Parameters:
    """The parameters that a study has shown so far, by name. Their order is that of the space's variables.

    A floating one has no distribution that could be stored: its range depends on other parameters, or its choices are
    objects. Its variable is its position in the range that a trial gives it, or the number of its choice.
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
        """These parameters after a trial with `distributions`: the same object if it showed nothing new.

        The `varying` ones begin to float; with `widen`, their ranges grow instead.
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
        """A floating parameter needs its `actual` distribution, or it is given as its position."""
        pairs = zip(self.distributions.items(), self.space.values(x).tolist(), strict=True)
        found = {name: distribution.to_external_repr(value) for (name, distribution), value in pairs}
        return found | {
            name: self.value_at(name, found[name], actual[name]) for name in self.floating if actual and name in actual
        }

    def value_at(self, name: str, position: float, actual: BaseDistribution) -> Any:
        """Of a floating parameter."""
        if isinstance(actual, CategoricalDistribution):
            return actual.to_external_repr(position)
        space, share = space_of(actual), position / self.distributions[name].high
        return actual.to_external_repr(space.values(space.lower + share * (space.upper - space.lower)).item())

    def _position(self, name: str, value: Any, actual: BaseDistribution, asked: float) -> float:
        """`asked`, if that gives the value. A range of one value leaves it unknown."""
        internal, positions = actual.to_internal_repr(value), self.distributions[name]
        if isinstance(actual, CategoricalDistribution):
            return internal
        if actual.single():
            return np.nan
        found = _shares(actual, np.array([internal])).item() * float(positions.high)
        return asked if self.value_at(name, asked, actual) == value else round(found) if positions.step else found

    def locate(
        self, params: Mapping[str, Any], actual: Mapping[str, BaseDistribution], default: Floats
    ) -> tuple[Floats, Mask | None, bool]:
        """The coordinates of `params`, which variables it lacks (they keep `default`), and whether it is in range."""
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
        """The corners of the box around `x` that gives these `params`; None unless a floating one has steps."""
        stepped = [name for name in self.floating if getattr(actual.get(name), "step", None)]
        corners = np.array([x, x])
        for name in stepped:
            own, value, i = actual[name], params[name], list(self.described).index(name)
            ends = _shares(own, np.clip(value + np.array([[-0.5], [0.5]]) * own.step, own.low, own.high))
            if self.space.discrete[i]:  # a position that lies just halfway belongs to one of the two values
                last = self.distributions[name].high
                near = np.clip(np.round(ends * last) + np.arange(-1, 2), 0, last).ravel()
                ends = np.array([p for p in near if self.value_at(name, p, own) == value] or [x[i] * last]) / last
            corners[:, i] = min(ends.min(), x[i]), max(ends.max(), x[i])
        return corners if stepped else None


def space_of(*distributions: BaseDistribution) -> Space:
    low, high, step, log, categorical = zip(*map(_variable, distributions), strict=True)
    return Space.build(low, high, step=step, log=log, categorical=categorical, unit_box=True)


def _shares(distribution: BaseDistribution, values: Floats) -> Floats:
    """How far along its range each value lies."""
    space = space_of(distribution)
    shares: Floats = (space.coordinates(values) - space.lower) / np.maximum(space.upper - space.lower, TINY)
    return shares


def check_range(name: str, distribution: BaseDistribution) -> None:
    low, high, step, _, _ = _variable(distribution)
    check_places(max(abs(low), abs(high)) / step if step else 0.0, repr(name))


def _places(distribution: Any) -> float:
    """How many steps a range has; infinite if they are not even."""
    even = distribution.step and not distribution.log
    return float(round((distribution.high - distribution.low) / distribution.step)) if even else np.inf


def _positions(new: Any, old: Any) -> BaseDistribution:
    """As many as the widest range has values, so that few of them give the same."""
    places = max(_places(new), _places(old), 1)
    return FloatDistribution(0, 1) if places == np.inf else IntDistribution(0, int(places))


def _outgrows(new: Any, positions: Any) -> bool:
    return not isinstance(new, CategoricalDistribution) and _places(new) > _places(positions)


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
