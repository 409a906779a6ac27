"""What a reopened search forgets, and the parts that keep books: cuts, the working set, the boundary search."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import Harness
from zo_plugins._backend import Backend
from zo_plugins._engine.archive import Archive
from zo_plugins._engine.indexed import ConstraintScanner
from zo_plugins._methods.common.protocol import Duals, Status
from zo_plugins._methods.common.working_set import WorkingSet
from zo_plugins._methods.proxlinear.constraint_generation import update_indexed
from zo_plugins._methods.proxlinear.hessian import SecantPoint
from zo_plugins._methods.proxlinear.iteration import run_round
from zo_plugins._methods.proxlinear.nonsmooth.boundary_es import BoundaryES
from zo_plugins._methods.proxlinear.nonsmooth.kinks import KinkDetector
from zo_plugins._methods.proxlinear.state import Event, GeneratedSet


def ended_search():
    harness = Harness(lambda x: (x.sum(), [x[0]]), [0, 0])
    work, state = harness.linearize(), harness.state
    state.quasi_newton.secant_point = SecantPoint(np.zeros(2), np.ones(2), Duals())
    state.bundle.add_cuts(np.array([0]), work.model, work.point, work.scales, work.backend)
    state.noise.effort += 1
    state.region.radius = 1e-11
    state.progress.status = Status.CONVERGED
    return state


@pytest.mark.parametrize("event", Event)
def test_a_reopened_search_runs_again_with_room_to_move(event):
    state = ended_search()
    point = state.iterate.point
    if event is Event.REFUTED:
        state.region.radius = 0.01  # the length of the step that has refuted it
    state.reopen(event)
    assert state.progress.status == (Status.FAILING if event is Event.CONSTRAINT_FAILED else Status.RUNNING)
    assert state.region.radius > 1e-4
    assert state.iterate.point is point


@pytest.mark.parametrize("event", [Event.SCALES_CHANGED, Event.NOISE_CHANGED, Event.CUTS_IN_DOUBT, Event.ESCAPED])
def test_curvature_that_is_in_doubt_is_forgotten(event):
    state = ended_search()
    state.reopen(event)
    assert (state.quasi_newton.hessian, state.quasi_newton.secant_point) == (None, None)
    assert state.progress.reopenings == (event is not Event.ESCAPED)


def test_new_rows_void_whatever_is_numbered_by_the_old_ones_but_not_the_curvature():
    state = ended_search()
    state.reopen(Event.CONSTRAINTS_CHANGED)
    assert (state.iterate.model, state.bundle.cuts, state.bundle.kinked, state.noise.effort) == (None, [], [], 0)
    assert state.quasi_newton.hessian is not None


@pytest.mark.parametrize(("f", "cuts"), [(abs, 1), (lambda t: t + 200 * t * t, 0)], ids=["kink", "curvature"])
def test_two_rejected_steps_tell_a_kink_from_curvature(f, cuts):
    harness = Harness(lambda x: (f(x[0]), []), [1e-9, 0])
    work, detector = harness.linearize(), KinkDetector()
    for length in (0.01, 0.003):
        harness.run(detector.cut(work, harness.evaluate(np.array([-length, 0.0])), lost=False))
    assert [cut.gradient.round(6).tolist() for cut in harness.state.bundle.cuts] == [[-1, 0]] * cuts


@given(old=st.sets(st.integers(0, 12)), ranking=st.lists(st.integers(0, 12)), size=st.integers(0, 9))
def test_an_exchange_keeps_the_best_ranked_and_says_where_each_was(old, ranking, size):
    old = sorted(old)
    members = WorkingSet(5, np.array(old, int))
    sources = members.exchange(np.array(ranking, int), size)
    expected = sorted(list(dict.fromkeys(ranking))[:size])
    assert [*members.kept, *members.indexed + 5] == expected
    assert sources.tolist() == [old.index(row) if row in old else -1 for row in expected]


def test_the_boundary_search_narrows_towards_the_edge_alone():
    strategy = BoundaryES.begin(2)
    for _ in range(20):
        strategy.after_hit(np.array([0.05, 0.0]))
    assert np.diag(strategy.shape) == pytest.approx([0.05 * (1 - 0.3 / 4) ** 20, 0.05])


@pytest.mark.parametrize(("power", "status"), [(1, Status.STALLED), (2, Status.CONVERGED)])
def test_zero_central_differences_prove_a_minimum_only_where_f_is_smooth(power, status):
    harness = Harness(lambda x: (1 + np.sum(np.abs(x) ** power), []), [0, 0], low=-0.5, high=0.5)
    harness.state.noise.effort += 1
    assert harness.run(run_round(harness.work)) == status


@pytest.mark.parametrize(("kept", "stays"), [([], False), ([0], True)])
def test_a_slack_row_leaves_the_working_set_unless_it_has_come_back_before(kept, stays):
    values = np.r_[-100.0, -np.ones(18), 1.0]  # row 0 is far from binding, and row 19 is violated
    harness = Harness(lambda x: (0.0, values[:19]), [0.0])
    rows = harness.state.working_set = GeneratedSet(rows=np.arange(19), returned=np.array(kept, int))
    scanner = ConstraintScanner(lambda points, idx: values[idx][None], 20, 1, Backend(), Archive())
    assert update_indexed(harness.work, scanner) is Event.CONSTRAINTS_CHANGED
    assert (0 in rows.rows, 19 in rows.rows) == (stays, True)
    assert harness.work.point.constraints.tolist() == values[rows.rows].tolist()
