"""Solve a mixed-integer QP on the local model, since the function cannot be evaluated between levels."""

import numpy as np

from ...._backend import Floats
from ...._kernels.branching import best_on_levels
from ...._kernels.qp import INFINITY, Program, solve_qp
from ...._problem.evaluation import OBJECTIVE, Evaluation, constraints_of, objective_of
from .host_model import HARD, NEARLY_MET, HostModel, Proposal

_NODES = 150  # branch-and-bound nodes per proposal
_CONSTRAINTS, _MOST_LEVELS, _MOST_VARIABLES = 100, 16, 60  # limits on the QP; levels count on each side
_PRICE, _STRICT_PRICE = 1.5, 30.0  # penalty relative to the multipliers' sum: if feasible, and if infeasible
# If no step looks good, retry optimistically: (fraction of each constraint's misfit as slack, factor on the Hessian).
_BENEFITS = ((0.0, 1.0), (0.5, 0.4), (1.0, 0.15))
_LEARNED = 0.25  # fraction of a trial's error attributed to the Jacobian; the rest is curvature
_SHRINK = 0.95  # factor on the radius after each trial
_REFUSALS, _CALLS = 2, 300  # per proposal: rejections by the known constraints, then further calls to them
_RIDGE = 1e-4


class RelaxedModel:
    """A mixed-integer QP in the ordered variables with more than two levels. Other discrete variables stay fixed."""

    def __init__(self, host: HostModel, neighbours: list[Evaluation]) -> None:
        self._host, space, x = host, host.space, host.at.x
        self._stepped = host.work.probed(host.at) & space.discrete & ~space.binary
        self._moving = np.flatnonzero(self._stepped | host.free)
        self._levels = np.array([space.shifted(x, k) - x for k in range(-_MOST_LEVELS, _MOST_LEVELS + 1)]) / host.scales
        self._radius, self._tried = host.radius, {(0.0,) * int(self._stepped.sum())}
        self._jacobian, self._misfits = host.jacobian.copy(), np.zeros(len(host.units))
        if near := [point for point in neighbours if not (point.x != x)[~(self._stepped | host.free)].any()]:
            # Both neighbours together give a central difference.
            moves = (np.array([point.x for point in near]) - x) / host.scales
            changes = np.array([*map(host.changes, near)])
            errors = changes - moves @ self._jacobian
            self._jacobian[self._stepped] += np.linalg.pinv(moves[:, self._stepped]) @ errors
            self._misfits = np.sqrt(np.mean((changes - moves @ self._jacobian) ** 2, axis=0))

    def best(self, change: float) -> Proposal | None:
        """Return a proposal that is always worth a trial, since its violation has already been penalized."""
        if not self._stepped.any() or len(self._moving) > _MOST_VARIABLES:
            return None
        slack = constraints_of(self._misfits) * ~self._host.known
        found = (self._search(change, share * slack, softness) for share, softness in _BENEFITS)
        return next((Proposal(0.0, -np.inf, x) for x in found if x is not None), None)

    def _search(self, change: float, slack: Floats, softness: float) -> Floats | None:
        host, moving = self._host, self._moving
        reach = np.maximum(self._radius, 1.01 * host.space.spacing(host.at.x) / host.scales)
        reach[host.free] /= softness
        levels = {
            k: np.unique(self._levels[np.abs(self._levels[:, i]) <= reach[i], i])
            for k, i in enumerate(moving)
            if self._stepped[i]
        }
        relaxed, violation = solve_qp(self._program(reach, slack, softness, HARD)), float(host.values.max(initial=0.0))
        price = max(1.0, 0.0 if relaxed is None else float(relaxed[1].sum()))
        price *= _PRICE if violation < NEARLY_MET else _STRICT_PRICE
        program, bar = self._program(reach, slack, softness, price), change / host.unit + price * violation
        for _ in range(_REFUSALS):
            if (s := best_on_levels(program, levels, self._tried, bar, _NODES)) is None:
                return None
            self._tried.add(tuple(s[list(levels)].tolist()))
            x = host.at.x.copy()
            x[moving] += s[:-1] * host.scales[moving]
            if (allowed := host.allowed(x)) is not None:
                return allowed
        return self._by_pairs(program, list(levels), list(levels.values()), bar)

    def _by_pairs(self, program: Program, stepped: list[int], levels: list[Floats], bar: float) -> Floats | None:
        """Descend the model one or two levels at a time, checking pass/fail constraints, which the QP cannot see."""
        host, count = self._host, len(stepped)
        moves = np.r_[np.eye(count), -np.eye(count), np.zeros((1, count))].astype(np.int64)
        pairs = np.unique((moves[:, None] + moves).reshape(-1, count), axis=0)
        table, last = np.array([np.resize(each, 2 * _MOST_LEVELS + 1) for each in levels]), [len(e) - 1 for e in levels]
        current, best, calls = np.array([np.abs(each).argmin() for each in levels]), None, 0
        while calls < _CALLS:
            near = (current + pairs)[((current + pairs >= 0) & (current + pairs <= last)).all(axis=1)]
            s = np.zeros((len(near), len(program.gradient)))
            s[:, stepped] = table[np.arange(count), near]
            s[:, -1] = (s @ program.matrix.T - program.limits).max(axis=1, initial=0.0)
            costs = s @ program.gradient + np.sum(s @ program.hessian * s, axis=1) / 2
            for k in np.argsort(costs, kind="stable")[: min(np.count_nonzero(costs < bar), _CALLS - calls)]:
                x, calls = host.at.x.copy(), calls + 1
                x[self._moving] += s[k, :-1] * host.scales[self._moving]
                key = tuple(s[k, stepped].tolist())
                if key not in self._tried and (allowed := host.allowed(x)) is not None:
                    current, bar, best = near[k], float(costs[k]), (key, allowed)
                    break
            else:
                break
        if best is not None:
            self._tried.add(best[0])
        return best and best[1]

    def _program(self, reach: Floats, slack: Floats, softness: float, price: float) -> Program:
        """Build the relaxed QP. Its last variable is the largest violation."""
        host, moving = self._host, self._moving
        jacobian, rows = self._jacobian[moving], np.argsort(-host.values, kind="stable")[:_CONSTRAINTS]
        lower, upper = (np.clip(corner, -reach, reach)[moving] for corner in host.box())
        hessian = softness * np.pad(host.hessian[np.ix_(moving, moving)], (0, 1))
        return Program(
            hessian + _RIDGE / host.radius * np.eye(len(hessian)),
            np.r_[objective_of(jacobian), price],
            np.c_[constraints_of(jacobian)[:, rows].T, -np.where(host.known[rows], 1 / HARD, 1.0)],
            (slack - host.values)[rows],
            (np.r_[lower, 0.0], np.r_[upper, INFINITY]),
        )

    def learn(self, proposal: Proposal, point: Evaluation | None) -> None:
        """Apply Broyden's update to the constraints along the discrete variables; the other derivatives are exact."""
        host = self._host
        self._radius *= _SHRINK
        if point is not None:
            s = (point.x - host.at.x) / host.scales
            steps, error = s * host.space.discrete, host.changes(point) - s @ self._jacobian
            error[OBJECTIVE] = 0.0
            self._jacobian += _LEARNED * np.outer(steps / (steps @ steps or 1.0), error)
