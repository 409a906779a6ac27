"""A local model that is additive in the measured discrete moves and uses gradients for the continuous variables."""

from collections.abc import Iterator
from functools import cached_property
from itertools import combinations

import numpy as np

from ...._backend import Backend, Floats, Mask
from ...._kernels.moves import MoveProblem
from ...._kernels.step import DenseQP, Rows
from ...._problem.evaluation import OBJECTIVE, Evaluation, constraints_of, objective_of, outputs_of_rows
from ...common.protocol import Culprit, Diagnosis
from .host_model import HARD, HostModel, Proposal, finite
from .neighbourhood_sample import NeighbourhoodSample

_FIRST_CONSTRAINTS, _NEW_CONSTRAINTS = 30, 15  # in the first MILP, and added when its solution violates others
_SCREENINGS = 6
_SCORED = 100  # single moves and pairs that get a quadratic program
_MOST_PAIRED = 400  # moves
_MET = 1e-9  # scaled


class AdditiveModel:
    """An additive model: exact for knapsacks and assignments, and the only one for categorical and binary variables."""

    def __init__(self, host: HostModel, sample: NeighbourhoodSample) -> None:
        self._host, self._sample = host, sample
        self._variables = np.array([move.variable for move in sample.moves], np.int64)
        self._mixed = constraints_of(host.jacobian[host.free]).any(axis=0)  # those that continuous moves can repair
        self._activating = np.array([move in sample.activating for move in sample.moves], bool)
        self._measured = self._fitted()
        self._effects = self._measured.copy()
        self._tried = [np.zeros(len(sample.moves), bool)]
        self._in_program = np.argsort(-host.values, kind="stable")[:_FIRST_CONSTRAINTS]

    def _discrete_part(self, point: Evaluation) -> Floats:
        """Return the scaled change in outputs from the iterate to `point`, less the continuous variables' part."""
        host = self._host
        s = (point.x - host.at.x) / host.scales * host.free
        changes: Floats = host.changes(point) - s @ host.jacobian
        changes[OBJECTIVE] -= s @ host.hessian @ s / 2
        return changes

    def _fitted(self) -> Floats:
        host, sample, known = self._host, self._sample, self._host.work.known
        moved = np.reshape([host.space.moved(host.at.x, [move]) for move in sample.moves], (-1, len(host.scales)))
        effects: Floats = (moved - host.at.x) / host.scales * host.space.ordered @ host.jacobian
        # Compensated points also move variables to levels that are not among the moves.
        if points := [p for p in sample.points if (self._moved(sample.taken(p.x)) == p.x)[host.space.discrete].all()]:
            taken = np.array([sample.taken(point.x) for point in points], float)
            effects += np.linalg.pinv(taken) @ (np.array([*map(self._discrete_part, points)]) - taken @ effects)
        if known is not None and host.known.any() and len(moved):
            own = np.argmax(host.rows[host.known, None] == host.work.known_rows, axis=1)
            columns = outputs_of_rows(np.flatnonzero(host.known))
            rows = np.array([known.rows(x)[own] for x in moved])
            effects[:, columns] = finite(rows / host.units[columns]) - host.outputs[columns]
            effects[:, columns] *= np.isfinite(known.rows(host.at.x)[own])  # pass/fail values are not additive
        curvature = float(np.median(np.diag(host.hessian)[host.free])) if host.free.any() else np.inf
        for move, derivative in sample.activating.items():  # a Newton step's decrease, assuming the median curvature
            effects[sample.moves.index(move), OBJECTIVE] -= (derivative / host.unit) ** 2 / (2 * curvature)
        return effects

    def learn(self, proposal: Proposal, point: Evaluation | None) -> None:
        """Spread a trial's prediction error over its moves, so that similar combinations are not misjudged again."""
        self._tried.append(taken := self._sample.taken(proposal.x))
        if point is not None and not (taken & self._activating).any():
            error = self._discrete_part(point) - taken @ self._effects
            error[outputs_of_rows(np.flatnonzero(self._host.known))] = 0.0
            self._effects[taken] += error / taken.sum()

    def best(self, change: float) -> Proposal | None:
        """Return the best of the MILP's solution and the untried single moves and pairs."""
        found = [*self._untried_pairs()[:1], *filter(None, [self._from_program()])]
        return min(found, key=lambda proposal: proposal[:2], default=None)

    def for_each_binary(self) -> Iterator[Proposal]:
        """Yield the best proposal for each binary variable that may open a descent the model cannot predict well."""
        relaxes = (constraints_of(self._effects) < 0) @ (self._host.prices * self._mixed) > 0
        waiting = self._host.space.binary[self._variables] & (relaxes | self._activating)
        for proposal in self._untried_pairs():
            if not proposal.violation and ((taken := self._sample.taken(proposal.x)) & waiting).any():
                waiting = waiting & ~taken
                yield proposal

    def blocked_steps(self) -> Iterator[Culprit]:
        """Yield the known constraints that forbid a binary flip which the measurements show would decrease f."""
        host, known, sample = self._host, self._host.work.known, self._sample
        if known is None or not (sample.points and host.known.any()):
            return
        taken = np.array([sample.taken(point.x) for point in sample.points], float)
        determined = (np.diag(np.linalg.pinv(taken) @ taken) > 0.999) & host.space.binary[self._variables]
        for k in np.flatnonzero(determined & (objective_of(self._measured) < -_MET)):
            x = host.space.moved(host.at.x, [sample.moves[k]])
            decrease = -float(self._measured[k, OBJECTIVE]) * host.unit
            values = known.values(x)
            for row in np.flatnonzero((values > 0) & known.graded) if known.nearest(x, host.free) is None else ():
                output = outputs_of_rows(int(host.work.known_rows[row]))
                yield Culprit(Diagnosis.BLOCKED_STEP, output, decrease, float(values[row]))

    def _moved(self, taken: Mask) -> Floats:
        return self._host.space.moved(self._host.at.x, (self._sample.moves[k] for k in np.flatnonzero(taken)))

    def _box(self) -> tuple[Floats, Floats]:
        lower, upper = self._host.box()
        return lower[self._host.free], upper[self._host.free]

    def _scored(self, taken: Mask) -> Proposal | None:
        """Return the proposal for the moves `taken`, or None if the known constraints forbid it."""
        host, free, x, outputs = self._host, self._host.free, self._moved(taken), taken @ self._effects
        values, change = host.values + constraints_of(outputs), float(objective_of(outputs))
        violation = float(values.max(initial=0.0))
        if free.any():
            rows = Rows(values, constraints_of(host.jacobian)[free], np.ones(len(values)), np.ones(free.sum()))
            problem = DenseQP(objective_of(host.jacobian)[free], host.hessian[np.ix_(free, free)], rows, Backend())
            found = problem.solve(*self._box())
            x[free] += host.scales[free] * found.s
            violation, change = found.min_violation, change + found.objective
        allowed = host.allowed(x)
        return None if allowed is None else Proposal(violation * (violation > _MET), change * host.unit, allowed)

    def _untried_pairs(self) -> list[Proposal]:
        tried = {taken.tobytes() for taken in self._tried}
        return [each for each in self._pairs if self._sample.taken(each.x).tobytes() not in tried]

    @cached_property
    def _pairs(self) -> list[Proposal]:
        """Single moves and pairs, scored one by one because the MILP ignores curvature and pass/fail constraints."""
        host, count, known = self._host, len(self._variables), self._host.work.known
        paired = range(min(count, _MOST_PAIRED))
        pairs = [(i, j) for i, j in combinations(paired, 2) if self._variables[i] != self._variables[j]]
        first, second = np.reshape([*pairs, *((i, count) for i in paired)], (-1, 2)).astype(np.int64).T
        effects = np.pad(self._effects, ((0, 1), (0, 0)))
        changes = effects @ np.r_[1.0, host.prices * self._mixed]
        fixed, room = constraints_of(effects)[:, ~self._mixed], np.maximum(-host.values[~self._mixed], 0.0) + _MET
        found: list[Proposal | None] = []
        for k in np.argsort(changes[first] + changes[second], kind="stable"):
            if len(found) < _SCORED and (fixed[first[k]] + fixed[second[k]] <= room).all():
                taken = np.isin(np.arange(count), [first[k], second[k]])
                if known is None or host.free.any() or known.allows(self._moved(taken)):
                    found.append(self._scored(taken))
        return sorted(filter(None, found), key=lambda proposal: proposal[:2])

    def _from_program(self) -> Proposal | None:
        """Solve the MILP over the moves, adding constraints as its solutions violate them."""
        host, count = self._host, len(self._variables)
        columns, weights, z = np.r_[self._effects, host.jacobian[host.free]], np.where(host.known, HARD, 1.0), None
        for _ in range(_SCREENINGS if count else 0):
            rows = self._in_program
            effects, values = (constraints_of(columns) * weights)[:, rows], (host.values * weights)[rows]
            problem = MoveProblem(self._variables, objective_of(columns), effects, values, self._box())
            if (z := problem.solve(self._tried, np.inf if host.at.feasible else HARD)) is None:
                return None
            values = host.values + z @ constraints_of(columns)
            broken = np.argsort(-values, kind="stable")[:_NEW_CONSTRAINTS]
            if not len(broken := broken[values[broken] > values[rows].max(initial=0.0) + _MET]):
                break
            self._in_program = np.r_[rows, broken]
        proposal = None if z is None else self._scored(z[:count] > 0)
        if z is not None and proposal is None:
            self._tried.append(z[:count] > 0)
        return proposal
