"""The parts of one round: derivatives, the step, its correction, and the radius."""

import numpy as np
import pytest

from harness import Harness
from support import evaluation
from zo_plugins._methods.proxlinear.iteration import run_round
from zo_plugins._methods.proxlinear.merit import updated_penalty
from zo_plugins._methods.proxlinear.noise_model import NoiseEstimate, NoiseModel
from zo_plugins._methods.proxlinear.steps import Ending, StepLoop
from zo_plugins._methods.proxlinear.subproblem import solve_step
from zo_plugins._methods.proxlinear.trial_step import try_step
from zo_plugins._methods.proxlinear.trust_region import TrustRegion
from zo_plugins._methods.proxlinear.workspace import Workspace
from zo_plugins._problem.space import Space

ALL = np.ones(2, bool)
WIDE = (np.full(2, -9.0), np.full(2, 9.0))


def curved(x):
    return np.exp(x[0]) + x[0] * x[1], [np.sin(x[1]), 1e6 * x[0] ** 2]


JACOBIAN = np.array([[np.exp(0.5) - 0.3, 0, 1e6], [0.5, np.cos(0.3), 0]])


@pytest.mark.parametrize("high", [10, 0.5], ids=["inside", "at a bound"])
@pytest.mark.parametrize(("central", "error"), [(False, 1e-6), (True, 1e-9)])
def test_probes_give_the_jacobian(high, central, error):
    harness = Harness(curved, [0.5, -0.3], high=high)
    found = harness.probe(central)
    assert found.jacobian == pytest.approx(JACOBIAN, rel=error, abs=error)
    assert len(harness.points) == (5 if central else 3)
    assert np.max(harness.points) <= high
    if central:
        assert found.second[0] == pytest.approx([np.exp(0.5), 0, 2e6], rel=1e-3)


def test_under_noise_a_probe_balances_the_two_errors_of_a_difference():
    harness = Harness(lambda x: (x.sum(), []), [0, 0])
    harness.linearize(np.diag([4.0, 400.0]))
    harness.state.noise = NoiseModel(NoiseEstimate(np.array([1e-4]), 1e-4, True, 9.0, 0.0))
    harness.probe()
    # The error 2 sigma / h + curvature h / 2 is least at h = 2 sqrt(sigma / curvature).
    assert np.abs(harness.points[-2:]) == pytest.approx(np.diag([1e-2, 1e-3]))


@pytest.mark.parametrize("unit", [1, 1e-8])
def test_on_a_quadratic_the_step_is_the_kkt_point_in_the_users_units(unit):
    """The least |x - 1|^2 under x0 + x1 <= 1 is at (0.5, 0.5), with the multiplier 1."""
    work = Harness(lambda x: (np.sum((x - 1) ** 2), [-1, unit * (x.sum() - 1)]), [0, 0]).linearize(2 * np.eye(2))
    step = solve_step(work, work.model, 2 * np.eye(2), work.point, WIDE, ALL)
    assert step.x == pytest.approx([0.5, 0.5], abs=1e-6)
    assert step.objective == pytest.approx(0.5 - 2, abs=1e-5)
    assert (step.duals.rows.tolist(), step.duals.multipliers * unit) == ([1], pytest.approx([1], rel=1e-4))


def test_a_step_aims_strictly_inside():
    work = Harness(lambda x: (-x.sum(), [x[0] - 0.125]), [0, 0]).linearize(0.01 * np.eye(2))
    assert 0.125 - 1e-9 < solve_step(work, work.model, np.eye(2), work.point, WIDE, ALL).x[0] < 0.125 - 1e-11


def test_an_integer_is_rounded_the_way_that_is_feasible():
    harness = Harness(lambda x: (-x[0] - 0.1 * x[1], [x[0] - 2.8, x[1] - 0.5]), [0, 0], step=np.array([1.0, 0.0]))
    work = harness.linearize()
    assert solve_step(work, work.model, 1e-3 * np.eye(2), work.point, WIDE, ALL).x == pytest.approx([2, 0.5])


def on_a_circle():
    """The Maratos effect: a good step raises both f and the violation."""
    harness = Harness(lambda x: (2 * (x @ x - 1) - x[0], [x @ x - 1, 1 - x @ x - 1e-3]), [np.cos(0.2), np.sin(0.2)])
    harness.state.beta = 10.0
    return harness, harness.linearize()


def test_a_second_order_correction_rescues_a_step_along_a_curved_constraint():
    harness, work = on_a_circle()
    step = solve_step(work, work.model, np.eye(2), work.point, WIDE, ALL)
    trial = harness.run(try_step(work, step, -step.objective, np.eye(2), ALL, fresh=True))
    assert work.merit(harness.evaluate(step.x)) > work.merit(work.point) > work.merit(trial.point)
    assert trial.point.feasible


def test_the_first_step_corrects_the_slopes_of_a_parabola_exactly():
    harness = Harness(lambda x: (-x[0], [(x[0] + 1) ** 2 - 9]), [0, 0])
    work = harness.linearize()
    step = solve_step(work, work.model, np.eye(2), work.point, (np.full(2, -0.25), np.full(2, 0.25)), ALL)
    trial = harness.run(try_step(work, step, 0.25, np.eye(2), ALL, fresh=True))
    assert trial.model.jacobian[:, 1] == pytest.approx([2 * (trial.point.x[0] + 1), 0], abs=1e-5)


def test_a_step_that_does_not_pay_is_never_taken():
    harness = Harness(lambda x: (x[0] + 1e3 * x @ x, []), [0, 0])
    work = harness.linearize(1e-3 * np.eye(2))
    result = harness.run(StepLoop(work, ALL).run(fresh=False, limit=2))
    assert (result.ending, work.point.f) == (Ending.STUCK, 0)
    assert harness.state.region.radius < 0.25 / 4


def test_one_round_of_probes_serves_several_steps():
    harness = Harness(lambda x: (x.sum(), []), [0, 0])
    result = harness.run(StepLoop(harness.linearize(), ALL).run(fresh=True))
    assert result.ending is Ending.MOVED
    assert harness.work.point.x.tolist() == [-10, -10]


@pytest.mark.parametrize(
    ("ratio", "linear", "radius"), [(0.1, False, 0.05), (0.5, False, 0.1), (0.9, False, 0.25), (1, True, 1)]
)
def test_the_ratio_test(ratio, linear, radius):
    region = TrustRegion(0.1)
    region.after_accepted_step(0.1, ratio, linear=linear)
    assert region.radius == pytest.approx(radius)


def test_a_step_goes_at_most_halfway_to_a_bound_until_it_is_near():
    space = Space.build([0, 0, 0], [1, 1, 1])
    lower, _ = TrustRegion(0.25).box(space, evaluation([0.9, 0.2, 0.02], 0.0), np.ones(3))
    assert lower == pytest.approx([0.65, 0.1, 0])


def test_beta_rises_at_once_above_the_multipliers_and_falls_by_halves():
    beta = 0.0
    betas = [beta := updated_penalty(beta, multiplier_sum, 1.0) for multiplier_sum in (0, 10, 2, 2)]
    assert betas == pytest.approx([0.1, 15, 9, 6])


def test_b_learns_the_curvature_of_the_constraints():
    """f is linear, so all of the Lagrangian's Hessian, 2 * multiplier * I, comes from the circle."""
    harness = Harness(lambda x: (3 * x[0] + 4 * x[1], [x @ x - 1]), [0.9, -0.3])
    for _ in range(5):
        harness.run(run_round(Workspace(harness.state, harness.work.context)))
    tangent = np.array([0.8, -0.6])
    assert harness.work.point.x == pytest.approx([-0.6, -0.8], abs=1e-3)
    assert tangent @ harness.state.quasi_newton.matrix @ tangent == pytest.approx(5, rel=0.1)
