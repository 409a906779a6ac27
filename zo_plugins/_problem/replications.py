"""`Replications`: a random simulator, whose limits must hold in the mean or in most replications."""

from collections.abc import Callable, Mapping
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from .._backend import Backend
from .._foreign import to_host
from .constraints import UNNAMED, ConstraintLayout, join
from .evaluation import LARGEST_VALUE
from .simulations import CaseSet, Name, Simulation, shape_of
from .whole_vector import flat_families

MOST_LIMITS = 10_000  # of one replication

_HOST = Backend()


class Stream(NamedTuple):
    """The random numbers of one replication or, in a vectorized call, of `size` of them."""

    number: int
    size: int = 0

    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.number)


def check_share(value: Any, name: str) -> float:
    if isinstance(value, bool) or not (isinstance(value, Real) and 0 < float(value) < 1):
        raise ValueError(f"{name} must be a number above 0 and below 1, not {value!r}.")
    return float(value)


class Replications:
    """A random simulator. The solver chooses its random streams, and tests the answer on fresh ones.

    Args:
        simulate: `simulate(x, rng)` runs one replication with that NumPy Generator, and returns its limits in any form
            that constraints take. In place of `fun`, it returns f or `(f, limits)`, and the mean f is minimized. For a
            `Solver`, which calls nothing, it may be None.
        may_fail: The share of replications that may break any limit, or a dict with a share for each limit that it
            names. The other limits must hold in the mean.
        confidence: An answer that is called feasible breaks a limit with a probability of at most 1 - confidence.
    """

    def __init__(
        self,
        simulate: Callable[[Any, np.random.Generator], Any] | None,
        *,
        may_fail: float | Mapping[str, float] | None = None,
        confidence: float = 0.95,
    ) -> None:
        if simulate is not None and not callable(simulate):
            raise TypeError(f"Replications needs a function simulate(x, rng), not {type(simulate).__name__}.")
        for name, share in may_fail.items() if isinstance(may_fail, Mapping) else [(None, may_fail)]:
            if name is not None or share is not None:
                check_share(share, "may_fail" if name is None else f"may_fail[{name!r}]")
        self.simulate, self.may_fail, self.confidence = simulate, may_fail, check_share(confidence, "confidence")

    def __repr__(self) -> str:
        return f"Replications(may_fail={self.may_fail!r}, confidence={self.confidence!r})"

    @cached_property
    def _set(self) -> CaseSet:
        if isinstance(shares := self.may_fail, Mapping):
            return CaseSet(1, 0, 0.0, {str(k): float(v) for k, v in shares.items()}, "mean", self.confidence)
        return CaseSet(1, 0, float(shares or 0.0), {}, "mean", self.confidence)


def read_block(number: int, name: Name, size: int, f: Any, limits: Any) -> Simulation:
    """Check what a vectorized call has returned. A replication with a NaN has only NaN in its row."""
    if isinstance(f, list | tuple) and all(np.size(to_host(each)) == size for each in f) and size > 1:
        f = np.transpose(to_host(f))
    objectives = np.zeros((size, 0)) if f is None else np.array(to_host(f), float, ndmin=1)
    if len(objectives) != size:
        raise ValueError(f"With vectorized=True, simulate must give {size} objectives, not shape {objectives.shape}.")
    parts = sorted(flat_families(limits, UNNAMED, size, _HOST, MOST_LIMITS), key=lambda pair: pair[0].name)
    layout = ConstraintLayout([family for family, _ in parts])
    values = join({family.name: rows for family, rows in parts}, layout, _HOST, (size,))
    objectives = objectives.reshape(size, -1) if objectives.size else objectives
    failed = ~((values < LARGEST_VALUE).all(axis=1) & (np.abs(objectives) < LARGEST_VALUE).all(axis=1))[:, None]
    found = np.where(failed, np.nan, values), np.where(failed, np.nan, objectives)
    return Simulation(number, name, shape_of(layout.families), *found)
