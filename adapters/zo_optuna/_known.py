"""A declared search space, and the known constraints over it."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution

from zo_plugins._backend import Array, Backend, Floats
from zo_plugins._problem.constraints import ConstraintFamily
from zo_plugins._problem.known import Region, Rules, read_rules
from zo_plugins._problem.scipy_forms import listed

from ._parameters import Parameters, check_range


class Declared:
    """The sampler's `search_space` and `known_constraints`. Optuna itself reveals parameters too late for these."""

    def __init__(self, search_space: Any, known_constraints: Any) -> None:
        self.distributions: dict[str, BaseDistribution] = _checked({} if search_space is None else search_space)
        self.functions = listed(known_constraints)
        if self.functions and not self.distributions:
            raise ValueError("known_constraints needs search_space: a distribution for each parameter that they read.")
        self._last: tuple[Parameters, Region] | None = None
        self.parameters = Parameters({}, []).including(self.distributions)
        region = self.region(self.parameters)
        self.families = [] if region is None else region.layout.families
        self.count = 0 if region is None else region.layout.dense_size

    def region(self, parameters: Parameters) -> Region | None:
        """Return the known feasible region; None without known constraints, or if a declared parameter is missing."""
        if not (self.functions and parameters.described.keys() >= self.distributions.keys()):
            return None
        if self._last is None or self._last[0] != parameters:
            space, order = parameters.space, [list(parameters.described).index(name) for name in self.distributions]

            def present(x: Floats, flat: bool) -> Any:
                if flat:
                    return space.values(x)[order]
                params = parameters.params(x, self.distributions)
                return {name: params[name] for name in self.distributions}

            try:
                rules = Rules(read_rules(self.functions, len(order)), present, space.middle())
            except KeyError as error:
                error.add_note(f"A known constraint gets only the parameters in search_space: {[*self.distributions]}.")
                raise
            self._last = parameters, Region(rules, space, space.middle())
        return self._last[1]

    def has_made(self, families: list[ConstraintFamily]) -> bool:
        """Whether the known constraints in `families` have the same names and lengths as the declared ones."""
        return {f.name: f.rows for f in families if f.known} == {f.name: f.rows for f in self.families}

    def warn_if_misnamed(self, params: Mapping[str, Any]) -> None:
        lacking, others = self.distributions.keys() - params.keys(), params.keys() - self.distributions.keys()
        if lacking and others:
            warnings.warn(
                f"A trial has not suggested {sorted(lacking)}, which search_space declares. "
                f"Known constraints do not cover the undeclared {sorted(others)}.",
                stacklevel=1,
            )

    def values(self, parameters: Parameters, x: Floats, backend: Backend) -> dict[str, Array]:
        """Return the known constraints' values at `x` by name, in the form that a trial stores."""
        if (region := self.region(parameters)) is None:
            return {}
        rows, found = region.values(x), {}
        for family, first, _ in region.layout.spans():
            shape = [2, *family.shape] if family.sides == "both" else family.shape
            found[family.name] = backend.asarray(np.reshape(rows[first : first + family.rows], shape))
        return found


def _checked(search_space: Any) -> dict[str, BaseDistribution]:
    if not isinstance(search_space, Mapping):
        raise TypeError(f"search_space must be a dict of Optuna's distributions, not {type(search_space).__name__}.")
    for name, distribution in search_space.items():
        if not (isinstance(name, str) and isinstance(distribution, BaseDistribution)):
            raise TypeError(f"search_space[{name!r}] must be one of Optuna's distributions, not {distribution!r}.")
        check_range(name, distribution)
    return dict(search_space)
