"""`Solver`: the public face of the ask/tell loop."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from ._backend import Backend, Floats, load_backend
from ._problem.constraints import families_of, named_arrays
from ._problem.evaluation import LARGEST_VALUE
from ._problem.functions import objective_value
from ._problem.problem import Problem
from ._problem.scipy_forms import read_space
from ._session import Result, Session, Settings, Ticket, Told


class Solver:
    """Minimize by asking for points and telling their values. The arguments are those of `minimize`.

    Results may come late, out of order or never, and `ask` always has a new point. After it has converged, the
    solver goes on to other basins for as long as it is asked.
    """

    def __init__(
        self,
        x0: Any,
        *,
        bounds: Any = None,
        integrality: Any = None,
        method: str = "auto",
        options: Mapping[str, float] | None = None,
        tol: float | None = None,
        seed: int | np.random.Generator | None = None,
        backend: str | Backend = "numpy",
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> None:
        settings, arrays = Settings.read(method, options, seed, tol), load_backend(backend)
        problem = Problem(*read_space(x0, bounds, integrality))
        self._session = Session.begin(problem, settings, arrays, checkpoint=checkpoint)

    def ask(self) -> Floats:
        """The next point to evaluate."""
        return self._session.ask().x.copy()

    def tell(self, x: Any, f: Any, constraints: Any = None) -> None:
        """Report the values at `x`, asked for or not. `f=None` or NaN reports a failed evaluation."""
        session, space, point = self._session, self._session.problem.space, np.array(x, float)
        if point.shape != (space.dimension,):
            raise ValueError(f"x has shape {point.shape}, but the problem has {space.dimension} variables.")
        if asked := session.pending_at(point):
            point = asked.x
        elif not np.array_equal(space.snap(point), point):
            raise ValueError("x must be finite, within the bounds, and whole in its integer variables.")
        value, rows = np.nan if f is None else objective_value(f), None
        if abs(value) < LARGEST_VALUE:
            parts = named_arrays(constraints, session.backend)
            rows = session.align(parts, families_of(parts))
        cause = "no value was told" if f is None else None
        session.tell(Told(Ticket.unasked(point), value, rows, cause=cause))
        session.write_checkpoint()

    def result(self) -> Result:
        """The result so far."""
        return self._session.result()

    def state_dict(self) -> dict[str, Any]:
        """Everything needed to go on, as JSON-ready data with a format version."""
        return self._session.to_dict()

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any]) -> "Solver":
        """A solver that continues exactly as the saved one would have."""
        solver = cls.__new__(cls)
        solver._session = Session.from_dict(state, "The solver state")
        return solver

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_state_dict, (self.state_dict(),)
