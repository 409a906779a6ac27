"""Indexed constraints on a front: a few are tracked, and a point joins the front only after a full scan."""

from dataclasses import dataclass, field, replace

import numpy as np

from ..._backend import Floats
from ..._kernels.pareto import dominated
from ..._problem.evaluation import Evaluation
from ..._storage import disposable
from ..common.protocol import Context, Purpose
from ..common.working_set import RANKED, SHORTEST_SCAN, TrackedSet


@disposable
@dataclass
class FrontWorkingSet(TrackedSet):
    """The indexed constraints that have recently been tightest, numbered from 0."""

    largest: dict[int, float] = field(default_factory=dict)  # largest violation found, by `source_id`

    def reviewed(self, context: Context) -> tuple[list[Evaluation], list[Evaluation]]:
        """Check the arrivals, and return the archive's successful points and the updated front."""
        points = {entry.point.source_id: entry.point for entry in context.archive if not entry.point.failed}
        front = list(context.front)
        for entry in context.arrivals if context.oracle else ():
            if (new := entry.point).failed:
                continue
            if new.tightest is not None:  # from a front end's own full check
                self.track(context, -1 - new.tightest[new.tightest[:, 0] < 0, 0].astype(np.int64))
            values = np.reshape([each.objective_values for each in front], (-1, len(new.objective_values)))
            is_candidate = entry.purpose not in (Purpose.PROBE, Purpose.CHECK)
            promising = is_candidate and not dominated(new.objective_values[None], values)[0]
            point = points[new.source_id] = self.check(context, new, promising=promising)
            self.largest[point.source_id] = point.max_constraint
            if point.feasible and point.fully_checked and promising:
                beaten = dominated(values, point.objective_values[None])
                front = [old for old, out in zip(front, beaten, strict=True) if not (out or old.is_same(point))]
                front.append(point)
        self.largest = {number: value for number, value in self.largest.items() if number in points and value > 0}
        points |= {number: replace(points[number], max_constraint=value) for number, value in self.largest.items()}
        return list(points.values()), front

    def finds_violations(self, context: Context, x: Floats) -> bool:
        """Scan part of the cycle at the unevaluated `x`. Track the violated constraints, and say if any was new."""
        if (oracle := context.oracle) is None or oracle.m < 2:
            return False
        length, before = min(SHORTEST_SCAN, oracle.m - 1), self.rows  # a full scan would archive the point
        _, found = self.scan(oracle, Evaluation.failure(x), length, length, RANKED)
        self.track_some(context, found.rows[found.values > 0])
        return not np.isin(self.rows, before).all()
