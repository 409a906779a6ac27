"""Optuna's distributions as a space in the unit box, learned from the trials."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    IntDistribution,
    distribution_to_json,
    json_to_distribution,
)

from zo_plugins._backend import Floats, Mask
from zo_plugins._problem.space import Space
from zo_plugins._storage import durable

_FOLLOWED_CHANGES = 2  # a range that changes more often depends on other parameters: from then on it only widens


@durable("parameters")
@dataclass(frozen=True)
class Parameters:
    """The parameters that a study has shown so far, by name. Their order is that of the space's variables."""

    described: dict[str, str]  # Optuna's JSON for each distribution
    changes: dict[str, int]  # how often each range has changed

    @cached_property
    def distributions(self) -> dict[str, Any]:
        return {name: json_to_distribution(text) for name, text in self.described.items()}

    @cached_property
    def searched(self) -> dict[str, BaseDistribution]:
        return {name: distribution for name, distribution in self.distributions.items() if not distribution.single()}

    @cached_property
    def space(self) -> Space:
        low, high, step, log, categorical = zip(*map(_variable, self.distributions.values()), strict=True)
        return Space.build(low, high, step=step, log=log, categorical=categorical, unit_box=True)

    def including(self, distributions: Mapping[str, BaseDistribution]) -> "Parameters":
        """These parameters after a trial with `distributions`: the same object if it showed nothing new."""
        described, changes = dict(self.described), dict(self.changes)
        for name, new in distributions.items():
            old = self.distributions.get(name)
            if old is None or old != new:
                if old is not None and changes.get(name, 0) >= _FOLLOWED_CHANGES:
                    new = _hull(old, new)
                described[name] = distribution_to_json(new)
                changes[name] = changes.get(name, 0) + (old is not None)
        # Sorted, since storages differ in the order of a trial's parameters.
        return self if described == self.described else Parameters(dict(sorted(described.items())), changes)

    def params(self, x: Floats) -> dict[str, Any]:
        pairs = zip(self.distributions.items(), self.space.values(x).tolist(), strict=True)
        return {name: distribution.to_external_repr(value) for (name, distribution), value in pairs}

    def locate(self, params: Mapping[str, Any], default: Floats) -> tuple[Floats, Mask | None, bool]:
        """The coordinates of `params`, which variables it lacks (they keep `default`), and whether it is in range."""
        space, asked = self.space, self.space.values(default)
        pairs = self.distributions.items()
        values = np.array([one.to_internal_repr(params[name]) if name in params else np.nan for name, one in pairs])
        lacking = np.isnan(values)
        same = lacking | (values == asked)
        if same.all():
            return default, lacking if lacking.any() else None, True
        x, allowed = space.locate(np.where(same, asked, values))
        return np.where(same, default, x), lacking if lacking.any() else None, allowed


def alone(distribution: BaseDistribution) -> Parameters:
    return Parameters({}, {}).including({"": distribution})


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
