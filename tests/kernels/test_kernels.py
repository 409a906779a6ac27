"""The pure kernels, on NumPy and on array-api-strict's non-default device, in float64 and float32."""

import array_api_strict as strict
import numpy as np
import pytest
import scipy.optimize
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from support import DEVICE, StrictBackend, to_host
from zo_plugins._backend import Backend
from zo_plugins._kernels import estimates, simplex
from zo_plugins._kernels.shuffle import MAX_ROWS, shuffled
from zo_plugins._kernels.step import DenseQP, Rows


class Arrays:
    def __init__(self, library, dtype):
        self.strict, self.dtype = library == "strict", dtype
        self.tolerance = 1e-11 if dtype == "float64" else 1e-4
        self.backend = StrictBackend() if self.strict else Backend()

    def __call__(self, values):
        values = np.array(values, self.dtype)
        return strict.asarray(values, device=DEVICE) if self.strict else values

    def back(self, array):
        assert not self.strict or array.device == DEVICE
        assert to_host(array).dtype == self.dtype
        return to_host(array).astype(float)


@pytest.fixture(scope="module", params=[(a, b) for a in ("numpy", "strict") for b in ("float64", "float32")], ids=str)
def on(request):
    return Arrays(*request.param)


@given(values=arrays(np.float32, st.integers(1, 40), elements=st.floats(-1e4, 1e4, width=32)))
def test_projection_meets_its_optimality_conditions(on, values):
    p = on.back(simplex.project(on(values)))
    residual = values.astype(float) - values.max() - p  # equal on the support, and no larger elsewhere
    assert p.min() >= 0
    assert p.sum() == pytest.approx(1, abs=on.tolerance)
    assert residual.max() - residual[p > 0].min() <= on.tolerance


def test_projection_survives_huge_entries_and_no_entries(on):
    assert on.back(simplex.project(on([1e30, 0, -1e30]))).tolist() == [1, 0, 0]
    assert simplex.project(on([])).shape == (0,)


def test_projection_with_counts_equals_that_of_the_repeated_vector(on):
    values, counts = [0.3, 0.01, -0.2, 0.5], [1, 40, 3, 1]
    grouped = on.back(simplex.project(on(values), on(counts)))
    assert np.repeat(grouped, counts) == pytest.approx(
        on.back(simplex.project(on(np.repeat(values, counts)))), abs=on.tolerance
    )


def test_probes_are_reflected_into_the_box(on):
    found = estimates.probes(on([0.0, 0.5, 1.0]), on([[-0.25, 0.25, 0.25], [0.25, 4, -0.5]]), on([0] * 3), on([1] * 3))
    assert on.back(found).tolist() == [[0.25, 0.75, 0.75], [0.25, 0, 0.5]]


def test_g_has_the_mean_and_second_moment_of_a_linear_function(on):
    rng, slope, q = np.random.default_rng(0), np.array([1.0, -2.0, 0.5, 3.0]), 3
    draws = rng.standard_normal((3000, q, 4))
    g = np.array([on.back(estimates.gradient(on(0.1 * u @ slope), on(u), 0.1)) for u in draws])
    assert g.mean(axis=0) == pytest.approx(slope, abs=0.15)
    assert np.mean(np.sum(g**2, axis=1)) == pytest.approx((1 + 5 / q) * slope @ slope, rel=0.08)


@pytest.mark.parametrize("mu", [0.1, 0.3, 0.6])
def test_smoothing_bias_follows_lemma_1(on, mu):
    """For sum sin(w), L = 1 and the smoothed gradient is exp(-mu^2 / 2) cos(w). Quadrature gives G's exact mean."""
    w, (nodes, weights) = np.array([0.3, -1.0]), np.polynomial.hermite_e.hermegauss(12)
    u = np.stack(np.meshgrid(nodes, nodes), axis=-1).reshape(-1, 2)
    share = np.outer(weights, weights).ravel() / weights.sum() ** 2
    rises = (np.sin(w + mu * u).sum(axis=1) - np.sin(w).sum()) * share * len(u)
    mean = on.back(estimates.gradient(on(rises), on(u), mu))
    assert mean == pytest.approx(np.exp(-(mu**2) / 2) * np.cos(w), abs=1e-4)
    assert 0 < np.sum((mean - np.cos(w)) ** 2) <= mu**2 * 5**3 / 4


def test_h_is_unbiased(on):
    phi, p, draws = np.array([0.0, 4.0, 1.0]), np.array([0.2, 0.5, 0.3]), []
    for pair in np.ndindex(3, 3):  # every M3 of size two
        weight = np.bincount(pair, minlength=3) * 3 / 2
        draws.append(on.back(estimates.dual_gradient(on(phi), on(p), 5.0, 2.0, on(weight))))
    assert np.mean(draws, axis=0) == pytest.approx(5 * phi - 2 * p, abs=on.tolerance)


def test_p_contracts_as_lemma_6_says(on):
    phi, beta, lam, smoothness = on([0.0, 0.3, 0.25, 0.1]), 2.0, 1.0, 3.0
    best, p = np.array([0, 0.5, 0.4, 0.1]), on([1, 0, 0, 0])
    for _ in range(20):
        before = np.sum((on.back(p) - best) ** 2)
        p = simplex.project(p + estimates.dual_gradient(phi, p, beta, lam) / (2 * smoothness))
        assert np.sum((on.back(p) - best) ** 2) <= (1 - lam / (4 * smoothness)) * before


def test_normalization_divides_by_the_root_of_the_norm(on):
    assert on.back(estimates.normalized(on([0, 16.0]))).tolist() == [0, 4]
    assert on.back(estimates.normalized(on([0, 0]))).tolist() == [0, 0]


def test_jacobian_is_exact_for_linear_rows_and_skips_infinite_ones(on):
    matrix, centre = np.array([[1.0, 2, 0], [3, -4, 0]]), np.array([1, 1, -np.inf])
    with np.errstate(invalid="ignore"):
        found = estimates.jacobian(on(centre), on(centre + 0.5 * matrix), 2 * np.eye(2))
    assert on.back(found).tolist() == matrix.tolist()


def step_problem(on, g, curvature, c, slopes):
    rows = Rows(on(c), on(slopes.T), on(np.ones(len(c))), np.ones(len(g)))
    return DenseQP(g, curvature, rows, on.backend).solve(-np.ones(len(g)), np.ones(len(g)))


@pytest.mark.parametrize("seed", range(3))
def test_step_agrees_with_slsqp_after_screening(on, seed):
    rng = np.random.default_rng(seed)
    g, slopes, c = rng.normal(size=4), rng.normal(size=(400, 4)), -rng.uniform(0.05, 1, 400)
    curvature = np.diag(rng.uniform(0.5, 2, 4))
    truth = scipy.optimize.minimize(
        lambda s: g @ s + s @ curvature @ s / 2, np.zeros(4), method="SLSQP", tol=1e-14,
        constraints=scipy.optimize.LinearConstraint(slopes, ub=-c),
    )  # fmt: skip
    found = step_problem(on, g, curvature, c, slopes)
    assert found.s == pytest.approx(truth.x, abs=1e-4)
    assert g + curvature @ found.s + found.multipliers @ slopes[found.rows] == pytest.approx(0, abs=1e-4)


def test_step_finds_the_rows_that_conflict(on):
    found = step_problem(on, np.zeros(2), np.eye(2), np.array([0.5, -1, 0.25]), np.array([[1.0, 0], [0, 1], [-1, 0]]))
    assert found.min_violation == pytest.approx(0.375)
    assert sorted(found.conflict[0]) == [0, 2]


@given(m=st.integers(1, 3000), start=st.integers(0, 10**10))
def test_shuffle_visits_every_row_once(m, start):
    assert np.sort(shuffled(np.arange(start, start + m), m)).tolist() == list(range(m))


def test_shuffle_does_not_overflow_at_the_limit():
    first, second, last = shuffled(np.array([0, 1, MAX_ROWS - 1]), MAX_ROWS).tolist()
    assert (first, last) == (0, MAX_ROWS - second)


@given(seed=st.integers(0, 10**6), d=st.sampled_from([2, 5, 45]), m=st.integers(1, 300))
def test_the_least_violation_is_that_of_the_linear_program(seed, d, m):
    rng = np.random.default_rng(seed)
    slopes, c = rng.normal(size=(m, d)) / d, rng.normal(0.5, 1, m)
    box = [(-1, 1)] * d + [(0, None)]
    truth = scipy.optimize.linprog(np.r_[np.zeros(d), 1], np.c_[slopes, -np.ones(m)], -c, bounds=box).fun
    found = step_problem(Arrays("numpy", "float64"), rng.normal(size=d), np.eye(d), c, slopes)
    room = 0.05 * max(c.max(), 0) + 1e-6  # the share that is left to the objective
    assert truth - 1e-6 <= found.min_violation <= truth + (1e-6 if d < 40 else room)
    assert max((c + slopes @ found.s).max(), 0) == pytest.approx(found.violation, abs=1e-9)
    assert found.violation <= found.min_violation + room


def test_a_facet_stops_the_step_at_the_kink_and_a_cut_at_its_edge():
    """The objective is max(-s0, s0 - 0.6) - s1, and the cut is s1 <= 0.25."""
    no_rows = Rows(np.zeros(0), np.zeros((2, 0)), np.zeros(0), np.ones(2))
    facets, cuts = np.array([[-0.6, 2, 0]]), np.array([[-0.25, 0, 1]])
    problem = DenseQP(-np.ones(2), 1e-3 * np.eye(2), no_rows, Backend(), cuts=cuts, facets=facets)
    found = problem.solve(-np.ones(2), np.ones(2))
    assert found.s == pytest.approx([0.3, 0.25])
    assert (found.objective, *found.rows, *found.multipliers) == pytest.approx((-0.55, -1, 1), abs=1e-3)
