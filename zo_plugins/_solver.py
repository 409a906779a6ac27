"""`Solver`: the public face of the ask/tell loop."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from ._backend import Backend, Floats, load_backend
from ._engine import Engine, EngineState, Settings, unasked
from ._exchange import LARGEST_VALUE
from ._functions import objective_value
from ._layout import blocks_of, named_arrays
from ._result import Result, build_result
from ._saving import Checkpoint, dump_state, load_state
from ._space import read_problem_space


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
        state = EngineState.begin(*read_problem_space(x0, bounds, integrality), settings)
        self._checkpoint = None if checkpoint is None else Checkpoint(checkpoint)
        self._engine = Engine(self._checkpoint.resume(state, arrays) if self._checkpoint else state, arrays)

    def ask(self) -> Floats:
        """The next point to evaluate."""
        return self._engine.ask().x.copy()

    def tell(self, x: Any, f: Any, constraints: Any = None) -> None:
        """Report the values at `x`, asked for or not. `f=None` or NaN reports a failed evaluation."""
        engine, point = self._engine, np.array(x, float)
        if point.shape != (engine.space.dimension,):
            raise ValueError(f"x has shape {point.shape}, but the problem has {engine.space.dimension} variables.")
        if not np.array_equal(engine.space.snap(point), point):
            raise ValueError("x must be finite, within the bounds, and whole in its integer variables.")
        value, rows = np.nan if f is None else objective_value(f), None
        if abs(value) < LARGEST_VALUE:
            parts = named_arrays(constraints, engine.backend)
            rows = engine.align(parts, blocks_of(parts))
        engine.tell(unasked(point), value, rows)
        if self._checkpoint:
            self._checkpoint.save(engine)

    def result(self) -> Result:
        """The result so far."""
        return build_result(self._engine)

    def state_dict(self) -> dict[str, Any]:
        """Everything needed to go on, as JSON-ready data with a format version."""
        return dump_state(self._engine)

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any]) -> "Solver":
        """A solver that continues exactly as the saved one would have."""
        solver = cls.__new__(cls)
        solver._engine, solver._checkpoint = Engine(*load_state(state, "The solver state")), None
        return solver

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_state_dict, (self.state_dict(),)
