import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
import scipy.optimize
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from phases import bowl
from support import FRONT_ENDS, Recorded
from zo_plugins import FiniteSum, IndexedConstraints, minimize
from zo_plugins._backend import Backend
from zo_plugins._methods.dszog.dual import Bulk, BulkOnDevice, DenseWeights, Weights
from zo_plugins._methods.dszog.update import Ascent

BETA, LAM = 10.0, 1.0
BOX = [(0, 1)] * 3
both_methods = pytest.mark.parametrize("method", ["dszog", "adszog"])


def project(values):
    theta = scipy.optimize.brentq(
        lambda t: np.maximum(values - t, 0).sum() - 1, values.max() - 2, values.max(), xtol=1e-15
    )
    return np.maximum(values - theta, 0)


def phi(x):
    return np.maximum(bowl(x)[1], 0) ** 2


def g(x):
    p = project(BETA * phi(x) / LAM)
    return bowl(x)[0] + BETA * p @ phi(x) - LAM / 2 * p @ p


MINIMIZER = scipy.optimize.minimize(g, [0.5] * 3, method="Nelder-Mead", options={"xatol": 1e-9, "fatol": 1e-14}).x


@pytest.mark.parametrize(("name", "method"), [("minimize", "dszog"), *((name, "adszog") for name in FRONT_ENDS)])
def test_reaches_the_minimizer_of_g(name, method):
    result = FRONT_ENDS[name](bowl, [0.2] * 3, BOX, 700, method=method, options={"beta": BETA, "lam": LAM})
    assert result.x_last == pytest.approx(MINIMIZER, abs=1e-3)
    assert result.feasible
    assert not result.success  # the minimizer of g is outside the feasible set


@both_methods
def test_two_steps_equal_those_worked_out_separately(method):
    mu, q, eta_w, eta_p, a, b = 1e-3, 2, 0.01, 0.3, 0.4, 0.7
    options = {"beta": BETA, "lam": LAM, "mu": mu, "q": q, "eta_w": eta_w, "eta_p": eta_p, "a": a, "b": b}
    recorded, w = Recorded(bowl), np.array([0.6, 0.6, 1.05])
    minimize(recorded, w, method=method, options=options, max_evals=4 * (q + 1), seed=1)
    rounds, p, z_w, z_p = np.reshape(recorded.points, (4, q + 1, 3)), project(BETA * phi(w) / LAM), None, None
    for (centre, *probes), following in pairwise(rounds):
        assert centre == pytest.approx(w, abs=1e-10)
        heights = [bowl(x)[0] + BETA * p @ phi(x) for x in (w, *probes)]
        big_g = (
            sum((height - heights[0]) / mu * (x - w) / mu for height, x in zip(heights[1:], probes, strict=True)) / q
        )
        big_h = BETA * phi(w) - LAM * p
        if method == "dszog":
            w, p = w - eta_w * big_g, project(p + eta_p * big_h)
        else:
            z_w = big_g if z_w is None else (1 - b) * z_w + b * big_g
            z_p = big_h if z_p is None else (1 - b) * z_p + b * big_h
            w = w - eta_w * z_w / np.linalg.norm(z_w) ** 0.5
            p = (1 - a) * p + a * project(p + eta_p * z_p / np.linalg.norm(z_p) ** 0.5)
        assert following[0] == pytest.approx(w, abs=1e-9)


@both_methods
def test_reports_the_residuals_of_proposition_1(method):
    result = minimize(bowl, [0.2] * 3, bounds=BOX, method=method, options={"beta": BETA, "lam": LAM}, seed=0)
    violation = bowl(MINIMIZER)[1][0]
    alpha = 2 * (0.8 - MINIMIZER[0])  # from stationarity
    assert result.active.tolist() == [0]
    assert result.multipliers == pytest.approx([alpha], rel=1e-2)
    assert result.kkt["feasibility"] == pytest.approx(violation**2, rel=1e-2)
    assert result.kkt["complementarity"] == pytest.approx((alpha * violation) ** 2, rel=2e-2)
    assert result.kkt["stationarity"] < 1e-2
    assert result.kkt["estimated"] == ["stationarity"]
    assert "x_last" in result.message


@both_methods
def test_doubly_stochastic_form_reaches_the_same_minimizer(method):
    spread = np.tile([-0.05, 0.05], 50)[:, None]
    loss = FiniteSum(lambda x, idx: np.sum((x - 0.8 - spread[idx]) ** 2, axis=1), 100)
    rows = IndexedConstraints(lambda x, idx: bowl(x)[1][idx], 3)
    options = {"beta": BETA, "lam": LAM, "data_batch": 30, "constraint_batch": 8, "dual_batch": 8}
    result = minimize(
        loss, [0.2] * 3, constraints=rows, bounds=BOX, method=method, options=options, seed=0, max_evals=1800
    )
    assert result.x_last == pytest.approx(MINIMIZER, abs=0.02)
    assert result.fun == pytest.approx(loss.loss(result.x, np.arange(100)).mean())
    assert len(result.kkt["estimated"]) == 3


@both_methods
def test_m2_is_drawn_from_p_and_m3_uniformly(method):
    """Row 7 is the only one ever violated. p moves onto it, and from then on G's queries go there."""
    calls = []

    def rows(x, idx):
        calls.append(idx.tolist())
        return np.where(idx == 7, 2.0 - x[0], -1.0)

    options = {"beta": BETA, "lam": 0.01, "eta_p": 10, "constraint_batch": 5, "dual_batch": 100}
    minimize(
        np.sum,
        [0.0],
        constraints=IndexedConstraints(rows, 200),
        bounds=[(0, 1)],
        method=method,
        options=options,
        max_evals=180,
        seed=0,
    )
    m2, m3 = [idx for idx in calls if len(idx) <= 5], [idx[:100] for idx in calls if 100 <= len(idx) < 200]
    assert np.mean([7 in idx for idx in m2[-60:]]) > 0.9  # a uniform M2 holds it once in 40 steps
    assert scipy.stats.chisquare(np.bincount(np.ravel(m3), minlength=200)).pvalue > 0.01


@both_methods
def test_the_sampled_sums_are_unbiased(method):
    """With 1,000 equal rows, any sample gives the exact sum of phi, and the gradient of f + beta phi."""
    rows, recorded = IndexedConstraints(lambda x, idx: np.full(len(idx), 1 - x[0]), 1000), Recorded(np.sum)
    options = {"beta": BETA, "lam": LAM, "q": 1, "mu": 1e-7, "eta_w": 0.01, "constraint_batch": 50, "dual_batch": 10}
    result = minimize(recorded, [0.5], constraints=rows, method=method, options=options, max_evals=3, seed=0)
    w, probe, following = np.ravel(recorded.points)
    big_g = (1 - 2 * BETA * 0.5) * ((probe - w) / 1e-7) ** 2
    assert following == pytest.approx(w - 0.01 * big_g / (abs(big_g) ** 0.5 if method == "adszog" else 1), rel=1e-5)
    assert result.kkt["feasibility"] == pytest.approx(1000 * 0.5**2)


def test_a_row_that_is_drawn_often_counts_as_often():
    """p settles mostly on the violated one. Both are in every M2, so only their counts show p."""
    rows = IndexedConstraints(lambda x, idx: np.where(idx == 0, 1 - x[0], -1.0), 2)
    options = {"beta": BETA, "lam": 0.25, "constraint_batch": 500, "dual_batch": 500}
    result = minimize(np.sum, [2.0], constraints=rows, method="dszog", options=options, max_evals=900, seed=0)
    # With p_0 = (1 + beta c^2 / lam) / 2, stationarity is 2 beta p_0 c = 1.
    violation = scipy.optimize.brentq(lambda c: BETA * (1 + BETA * c * c / 0.25) * c - 1, 0, 1)
    assert 1 - result.x_last[0] == pytest.approx(violation, rel=0.08)


def test_a_step_shares_one_data_batch():
    batches = []

    def loss(x, idx):
        batches.append(tuple(idx))
        return (x[0] - idx / 1000) ** 2

    minimize(FiniteSum(loss, 1000), [0.0], options={"q": 3, "data_batch": 5}, max_evals=13, seed=0)
    assert [len(set(batches[i : i + 4])) for i in (0, 4, 8)] == [1, 1, 1]
    assert len(set(batches[:12])) == 3
    assert len(batches[-1]) == 1000


def spread_out(bulk, weights):
    p = np.full(bulk.m, weights.p[-1])
    p[bulk.rows] = weights.p[bulk.dense : -1]
    return np.r_[weights.p[: bulk.dense], p]


@given(seed=st.integers(0, 1000), m=st.integers(1, 60), whole=st.integers(0, 2), accelerated=st.booleans())
def test_bulk_form_equals_dense_form(seed, m, whole, accelerated):
    rng, ascent = np.random.default_rng(seed), Ascent(3.0, 0.7, 0.2, *((0.4, 0.6) if accelerated else ()))
    (bulk, weights), dense = Bulk.uniform(whole, m, Backend()), DenseWeights(np.full(whole + m, 1 / (whole + m)))
    for window in range(4):
        bulk, weights = bulk.renewed(weights, [seed, window], [5, 4], Backend())
        arrays = BulkOnDevice(bulk, Backend())
        for step, drawn in enumerate(bulk.drawn):
            exact, values = np.split(np.maximum(rng.normal(-1, 1, whole + m), 0) ** 2 / 10, [whole])
            with np.errstate(divide="ignore"):  # the bulk may be empty
                weights = weights.ascended(np.r_[exact, arrays.scattered(step, values[drawn])], ascent, arrays.counts)
            dense = dense.ascended(np.r_[exact, values * np.bincount(drawn, minlength=m) * m / 4], ascent)
            assert spread_out(bulk, weights) == pytest.approx(dense.p, abs=1e-6)


def test_bulk_form_samples_from_p_and_folds_back():
    bulk, weights = Bulk(0, 6, np.array([0, 3]), [0], [1, 1]), Weights(np.array([0.4, 0.0, 0.15]))
    rows, p = BulkOnDevice(bulk, Backend()).sample(weights.p, np.random.default_rng(0).random(40_000))
    assert np.bincount(rows) / 40_000 == pytest.approx([0.4, 0.15, 0.15, 0, 0.15, 0.15], abs=0.01)
    assert p == pytest.approx(spread_out(bulk, weights)[rows])
    for _ in range(100):
        weights = weights.ascended(np.zeros(3), Ascent(1.0, 1.0, 0.5), bulk.counts)
    assert len(bulk.renewed(weights, [0], [1, 1], Backend())[0].rows) == 1  # that of the new M3


def test_memory_grows_with_neither_m_nor_d_squared():
    rows = IndexedConstraints(lambda x, idx: x[0] * np.cos(idx) - 0.01, 10**9)
    tracemalloc.start()
    result = minimize(
        lambda x: np.sum((x - 1) ** 2),
        np.zeros(10_000),
        constraints=rows,
        method="adszog",
        max_evals=200,
        max_constraint_evals=10**6,
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.method == "adszog"
    assert result.nit >= 5
    assert peak < 60e6
