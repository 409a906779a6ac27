"""Runs pieces of a local search on a function, without the engine."""

import numpy as np

from support import evaluation
from zo_plugins._backend import Backend, no_rows
from zo_plugins._methods.common.protocol import ArchiveUpdate, BatchResults, Context
from zo_plugins._methods.common.search import WarmStart
from zo_plugins._methods.proxlinear.finite_differences import axis_moves, probe
from zo_plugins._methods.proxlinear.hessian import QuasiNewton
from zo_plugins._methods.proxlinear.state import GeneratedSet, LocalState
from zo_plugins._methods.proxlinear.workspace import Workspace
from zo_plugins._problem.problem import Problem
from zo_plugins._problem.space import Space
from zo_plugins._statistics import FeasibilityTest


class Harness:
    """A search that stands at `x`, with scales of 1. `function` gives (f, c)."""

    def __init__(self, function, x, low=-10.0, high=10.0, step=0.0):
        self.function, self.points = function, []
        x = np.array(x, float)
        problem = Problem(Space.build(np.full(len(x), low), np.full(len(x), high), step=step), x)
        test = FeasibilityTest([], problem.space, problem.first_scales, no_rows(), Backend())
        context = Context(problem, Backend(), [0], [], ArchiveUpdate(None, None, 0), None, test, None, False)
        self.state = LocalState.begin(self.evaluate(x), WarmStart(np.ones(len(x))), 0.25, GeneratedSet())
        self.work = Workspace(self.state, context)

    def evaluate(self, x):
        self.points.append(x)
        f, c = self.function(x)
        return evaluation(x, float(f), np.array(c, float), source_id=len(self.points))

    def run(self, piece):
        results = None
        try:
            with np.errstate(all="ignore"):
                while True:
                    results = BatchResults([[self.evaluate(x)] for x in piece.send(results).points], 0)
        except StopIteration as end:
            return end.value

    def probe(self, central=False):
        moves = axis_moves(self.work, self.work.point.x, self.work.space.ordered, central=central)
        return self.run(probe(self.work, self.work.point, moves, None, central=central))

    def linearize(self, hessian=None):
        self.state.iterate.linearize(self.probe().jacobian, self.work.scales, self.work.space, self.work.backend)
        self.state.quasi_newton = QuasiNewton(np.eye(len(self.work.point.x)) if hessian is None else hessian)
        return self.work
