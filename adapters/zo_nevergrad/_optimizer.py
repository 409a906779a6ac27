"""The optimizer. It takes the raw loss and the signed constraints before Nevergrad folds them into one penalty."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from nevergrad.optimization import base

from zo_plugins._backend import Array, Backend, Floats, load_backend
from zo_plugins._engine import Engine, EngineState, Observation, Settings, unasked
from zo_plugins._exchange import LARGEST_VALUE
from zo_plugins._functions import IndexedConstraints, objective_value
from zo_plugins._inspector import Inspector, label, read_indexed, row_function
from zo_plugins._layout import UNNAMED, Block, blocks_of, named_arrays
from zo_plugins._result import Result, build_result, choose_answer
from zo_plugins._round import Ticket
from zo_plugins._saving import dump_state, load_state

from ._cheap import CheapConstraints, checkers
from ._parametrization import Variables

_CLIPPED_LOSS = 5e20  # what Nevergrad makes of NaN and infinity
_REFUSALS = 200  # points in a row that cheap constraints may veto, before one is handed out regardless


class ZOMinimaxOptimizer(base.ConfiguredOptimizer):  # type: ignore[misc]
    """An optimizer for one objective under many constraints.

    Args:
        method: "auto", "proxlinear", "dszog" or "adszog".
        backend: "numpy", or "cupy" for a GPU.
        options: Settings of "dszog" and "adszog", for bounded variables scaled to [0, 1].
        indexed_constraints: `IndexedConstraints` whose function takes a candidate's value and the indices.
    """

    def __init__(
        self,
        *,
        method: str = "auto",
        backend: str | Backend = "numpy",
        options: Mapping[str, float] | None = None,
        indexed_constraints: IndexedConstraints | None = None,
    ) -> None:
        config = {"method": method, "backend": backend, "options": options, "indexed_constraints": indexed_constraints}
        super().__init__(_Optimizer, config)


class _Optimizer(base.Optimizer):  # type: ignore[misc]
    def __init__(
        self, parametrization: Any, budget: int | None = None, num_workers: int = 1, *, method: str = "auto",
        backend: str | Backend = "numpy", options: Mapping[str, float] | None = None, indexed_constraints: Any = None,
    ) -> None:  # fmt: skip
        super().__init__(parametrization, budget=budget, num_workers=num_workers)
        self._settings, self._backend = Settings.read(method, options, 0), load_backend(backend)
        self._indexed = read_indexed(indexed_constraints)
        self._inspector = Inspector(self._indexed, self._backend) if self._indexed else None
        self._variables = Variables(self.parametrization)
        self._engine: Engine | None = None
        self._cheap: CheapConstraints | None = None
        self._tickets: dict[str, Ticket] = {}  # by the candidate's uid
        self._best: dict[int, Any] = {}  # the best candidate, by its tag

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_engine": self._engine and dump_state(self._engine)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if state["_engine"] is not None:
            self._engine = self._with_state(load_state(state["_engine"], "The dumped optimizer", self._backend)[0])

    def _with_state(self, state: EngineState) -> Engine:
        def value_at(x: Floats) -> Any:
            return self._variables.candidate(x).value

        rows = row_function(self._indexed, value_at, self._backend) if self._indexed else None
        return Engine(state, self._backend, rows)

    def _started(self) -> tuple[Engine, CheapConstraints]:
        """Users seed the parametrization, and register cheap constraints, after they have built the optimizer."""
        engine, cheap, space = self._engine, self._cheap, self._variables.space
        if engine is None or cheap is None or cheap.count != len(list(checkers(self.parametrization))):
            best = engine and engine.ledger.best
            start = best.x if best else space.locate(self._variables.values(self.parametrization))[0]
            settings = replace(self._settings, seed=int(self._rng.randint(2**31)))
            state = EngineState.begin(space, start, settings, indexed=self._indexed.m if self._indexed else 0)
            engine = self._engine = self._with_state(state)
            cheap = self._cheap = CheapConstraints(self._variables, start)
        return engine, cheap

    def _internal_ask_candidate(self) -> Any:
        engine, cheap = self._started()
        best = engine.ledger.best
        anchor = best.x if cheap.count and best is not None and cheap.allows(best.x) else None
        for attempt in range(_REFUSALS + 1):
            ticket = engine.ask()
            x = self._allowed(engine, cheap, ticket, anchor) if cheap.count else ticket.x
            if x is not None or anchor is None or attempt == _REFUSALS:
                break
            engine.refuse(ticket)
        candidate = self._variables.candidate(ticket.x if x is None else x)
        if x is None:  # else the base class would draw 500 more, and then swap in a candidate of its own
            for parameter, _ in list(checkers(candidate)):
                parameter._constraint_checkers = []
        self._tickets[candidate.uid] = ticket
        return candidate

    def _allowed(self, engine: Engine, cheap: CheapConstraints, ticket: Ticket, anchor: Floats | None) -> Floats | None:
        """The ticket's point or a repair of it. A probe is no use once moved, so it is left to its variants."""
        if cheap.allows(ticket.x):
            return ticket.x
        if not engine.is_candidate(ticket):
            return None
        x = cheap.repaired(ticket.x, anchor, np.random.default_rng(ticket.key))
        return None if x is not None and anchor is not None and np.array_equal(x, anchor) else x

    def tell(self, candidate: Any, loss: Any, constraint_violation: Any = None, penalty_style: Any = None) -> None:
        """`constraint_violation` is signed (> 0 is violated): a scalar, an array, a list or a mapping of those."""
        if not hasattr(candidate, "uid"):
            raise TypeError("tell needs the candidate, not its value.")
        f = objective_value(loss)
        engine, cheap = self._started()
        values, space = self._variables.values(candidate), self._variables.space
        x, allowed = space.locate(values)
        ticket = self._tickets.get(candidate.uid) or unasked(x)
        x = ticket.x if np.allclose(values, space.values(ticket.x), rtol=1e-13, atol=0) else x
        rows, worst = None, np.inf
        seen = Observation(self.num_tell, x, self._variables.inactive(values))
        if allowed and abs(f) < _CLIPPED_LOSS:
            rows = self._rows(engine, cheap, x, constraint_violation)
            worst = self._backend.maximum(rows)
        if self._inspector is not None:
            check = self._inspector.inspect(engine, ticket, candidate.value, f, worst)
            seen, worst = replace(check, tag=seen.tag, actual=x, inactive=seen.inactive), label(worst, check)
        engine.tell(ticket, f, rows, seen)
        self._tickets.pop(candidate.uid, None)
        if engine.ledger.best is not None and engine.ledger.best.tag == seen.tag:
            self._best = {self.num_tell: candidate}
        # One number keeps the counters, callbacks and archive of the base class right.
        violation = None if worst <= 0 else [worst if worst < LARGEST_VALUE else LARGEST_VALUE]
        super().tell(candidate, f, violation, penalty_style)

    def _rows(self, engine: Engine, cheap: CheapConstraints, x: Floats, told: Any) -> Array:
        if isinstance(told, list | tuple) and len(told) == 1 and not np.isscalar(told[0]):
            told = told[0]  # `minimize` wraps what each function returns in a list
        parts = named_arrays(told, self._backend)
        if cheap.count:
            parts["cheap"] = self._backend.asarray(cheap.rows(self._variables.candidate(x)))
        indexed = [Block("indexed" if parts else UNNAMED, [self._indexed.m], indexed=True)] if self._indexed else []
        return engine.align(parts, blocks_of(parts) + indexed)

    def _internal_tell_candidate(self, candidate: Any, loss: float) -> None:
        """`tell` has done the work; this loss has a penalty in it."""

    def _internal_tell_not_asked(self, candidate: Any, loss: float) -> None:
        """As above."""

    def recommend(self) -> Any:
        """The best feasible candidate, else the least violating one; `result().feasible` says which."""
        engine = self._engine
        answer = choose_answer(engine, engine.outcome()[0])[0] if engine else None
        if answer is None:
            return self.parametrization.spawn_child()
        if answer.tag in self._best and answer.repeats == 1:
            return self._best[answer.tag]
        candidate = self._variables.candidate(answer.x)
        candidate.loss = answer.f
        return candidate

    def result(self) -> Result:
        """The result, as `minimize` gives it, plus `params`: the recommended value."""
        result = build_result(self._started()[0])
        result.update(params=self.recommend().value, nfev=self.num_tell)
        return result
