import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from phases import PHASES
from support import evaluation
from zo_plugins._backend import Backend, no_rows
from zo_plugins._problem.space import Space
from zo_plugins._statistics import FeasibilityTest
from zo_plugins._statistics.feasibility import pooled


def judge(x, values):
    points = [
        evaluation(at, 0.0, np.atleast_1d(c), source_id=i) for i, (at, c) in enumerate(zip(x, values, strict=True))
    ]
    d = len(points[0].x)
    return FeasibilityTest(points, Space.build(np.zeros(d), np.ones(d)), np.ones(d), no_rows(), Backend()), points


@given(seed=st.integers(0, 1000), count=st.integers(8, 30))
def test_replications_of_one_point_get_nearly_students_test(seed, count):
    values = np.random.default_rng(seed).normal(-0.3, size=count)
    mean, chance = pooled(np.zeros((count, 1)), values[:, None], np.ones(count), 0.0)
    assert mean == pytest.approx(values.mean(), abs=0.5 / count)
    assert chance == pytest.approx(stats.ttest_1samp(values, 0.0, alternative="greater").pvalue, abs=0.05)


def test_a_lucky_value_is_outvoted_by_its_neighbours():
    rng = np.random.default_rng(0)
    x = np.r_[0.5, 0.5, rng.uniform(0.4, 0.6, 38), 0.49][:, None]
    values = 0.05 + 0.05 * rng.normal(size=41)
    values[-1] = -0.11
    test, points = judge(x, values)
    assert test.chance(points[-1]) < 0.5
    assert judge(x, values - 0.1)[0].chance(points[0]) > 0.97


@given(scale=st.sampled_from([1e-9, 1.0, 1e9]))
def test_the_units_of_a_constraint_do_not_matter(scale):
    rng = np.random.default_rng(1)
    x = np.repeat(rng.random((10, 2)), 2, axis=0)
    values = x[:, 0] - 0.5 + 0.1 * rng.normal(size=20)
    (plain, points), (scaled, others) = judge(x, values), judge(x, scale * values)
    assert [scaled.chance(point) for point in others] == pytest.approx([plain.chance(point) for point in points])


@pytest.mark.parametrize("name", ["smooth", "walls", "failures", "kinks", "rounding", "scales"])
def test_edges_kinks_and_steps_are_not_noise(name):
    solver = PHASES[name].solver()
    for _ in range(150):
        x = solver.ask()
        solver.tell(x, *PHASES[name].evaluate(x))
    assert {each["chance_feasible"] for each in solver.result().shortlist(50)} <= {0, 1}
