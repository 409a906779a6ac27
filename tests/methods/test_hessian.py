import numpy as np
import pytest
import scipy.optimize
from hypothesis import given
from hypothesis import strategies as st

from zo_plugins._methods.proxlinear.hessian import QuasiNewton, damped_bfgs, stretched

ONES = np.ones(4)
seeds = st.integers(0, 10**6)


def positive_definite(rng):
    root = rng.normal(size=(4, 4))
    return root @ root.T + 0.5 * np.eye(4)


@given(seed=seeds)
def test_the_update_is_scipys_damped_bfgs(seed):
    rng = np.random.default_rng(seed)
    hessian, step, change = positive_definite(rng), rng.normal(size=4), rng.normal(size=4)
    truth = scipy.optimize.BFGS("damp_update", min_curvature=0.2, init_scale=1.0)
    truth.initialize(4, "hess")
    truth.B, truth.first_iteration = hessian.copy(), False
    truth.update(step, change)
    found = damped_bfgs(hessian, step, change, ONES)
    assert found == pytest.approx(truth.get_matrix(), rel=1e-7, abs=1e-9)
    assert np.linalg.eigvalsh(found).min() > 0


@given(seed=seeds)
def test_conjugate_steps_recover_the_hessian_of_a_quadratic(seed):
    truth, hessian = positive_definite(np.random.default_rng(seed)), 0.1 * np.eye(4)
    for step in np.linalg.inv(np.linalg.cholesky(truth)):
        hessian = damped_bfgs(hessian, step, truth @ step, ONES)
    assert hessian == pytest.approx(truth, rel=1e-6, abs=1e-8)


def test_a_nearly_singular_update_starts_again_from_what_the_step_showed():
    hessian = 1e14 * np.ones((2, 2)) + np.eye(2)
    step = np.array([1.0, -1.0])
    assert damped_bfgs(hessian, step, 3 * step, np.ones(2)) == pytest.approx(3 * np.eye(2))


@given(seed=seeds, factor=st.floats(0.2, 10))
def test_stretching_changes_one_direction_and_none_that_is_conjugate(seed, factor):
    hessian = positive_definite(np.random.default_rng(seed))
    steps = np.linalg.inv(np.linalg.cholesky(hessian))
    assert steps @ stretched(hessian, steps[0], factor) @ steps.T == pytest.approx(np.diag([factor, 1, 1, 1]), abs=1e-8)


@pytest.mark.parametrize(("seen", "may_shrink", "others"), [(4, False, 2), (0.25, True, 0.5), (0.25, False, 1)])
def test_self_scaling_half_believes_a_step_of_the_other_directions(seen, may_shrink, others):
    model, step = QuasiNewton(np.eye(4)), np.eye(4)[0]
    model.update(step, seen * step, 0.0, ONES, may_shrink=may_shrink)
    assert model.matrix == pytest.approx(np.diag([seen, others, others, others]))


def test_a_pair_within_the_noise_is_ignored():
    model = QuasiNewton(np.eye(4))
    model.update(np.eye(4)[0], 2 * np.eye(4)[0], 1.0, ONES, may_shrink=True)
    assert np.array_equal(model.matrix, np.eye(4))


def test_a_measured_diagonal_overrules_only_what_is_far_from_it_and_keeps_the_correlations():
    model = QuasiNewton(np.full((3, 3), 0.5) + 0.5 * np.eye(3))
    model.adopt_diagonal(np.eye(3)[:2], np.array([300.0, 2.0]), np.zeros(2), np.ones(3), 3.0)
    assert np.diag(model.matrix) == pytest.approx([100, 1, 1])
    assert model.matrix[0, 1] == pytest.approx(0.5 * 10)
