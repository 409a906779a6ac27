import numpy as np
import pytest

from harness import Harness
from support import evaluation
from zo_plugins._backend import Backend
from zo_plugins._kernels.scatter import scatter
from zo_plugins._methods.proxlinear.iteration import run_round
from zo_plugins._methods.proxlinear.noise_estimation import check_smoothness, estimate_noise
from zo_plugins._methods.proxlinear.noise_model import NoiseModel
from zo_plugins._statistics import NoiseEstimate

X = [0.3, -0.2]


def estimated(function, x=X):
    harness = Harness(function, x)
    return harness.run(estimate_noise(harness.work, thorough=True)), len(harness.points) - 1


def test_the_scatter_is_the_residual_of_a_least_squares_fit():
    rng = np.random.default_rng(0)
    spots, outputs = rng.uniform(size=7), rng.normal(size=(7, 3))
    squares = np.polyfit(spots, outputs, 2, full=True)[1]
    assert scatter(spots, outputs, 2).sigma == pytest.approx(np.sqrt(squares / 4))


def test_a_smooth_function_costs_two_evaluations():
    assert estimated(lambda x: (np.exp(x).sum(), [np.sin(x[0]), x @ x])) == (None, 2)


def test_the_variance_of_each_output_is_estimated_without_bias():
    rng, variances = np.random.default_rng(0), []
    for _ in range(150):
        noise, _ = estimated(lambda x: (x.sum() + 0.1 * rng.normal(), [x[0], x[1] + 1e-4 * rng.normal()]))
        assert noise.random
        variances.append(noise.sigma**2)
    assert np.sqrt(np.mean(variances, axis=0)) == pytest.approx([0.1, 0, 1e-4], rel=0.1)


def test_rounding_is_rough_but_not_random():
    points = np.random.default_rng(0).uniform(-1, 1, (40, 2))
    found = [estimated(lambda x: (round(x @ [1.3, 0.1], 3), []), x)[0] for x in points]
    assert not any(noise.random for noise in found)
    assert np.mean([noise.objective_sigma for noise in found]) == pytest.approx(1e-3 / 12**0.5, rel=0.3)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (np.abs(x - X).sum(), []),
        lambda x: (np.sum((x - X) ** 2), []),
        lambda x: (x.sum(), [float(abs(x[0] - X[0]) > 1e-3)]),
    ],
    ids=["a kink", "a minimum", "a pass/fail edge"],
)
def test_these_are_not_noise(function):
    assert estimated(function)[0] is None


@pytest.mark.parametrize(("power", "smooth"), [(1, False), (2, True)])
def test_a_kink_is_told_from_a_smooth_minimum(power, smooth):
    harness = Harness(lambda x: (np.sum(np.abs(x - X) ** power), []), X)
    assert harness.run(check_smoothness(harness.linearize())).smooth is smooth


def model(sigma=1.0, freedom=1e9, **fields):
    return NoiseModel(NoiseEstimate(np.array([0.0, sigma]), 0.0, True, freedom, 1.0), **fields)


@pytest.mark.parametrize(
    ("value", "repeats", "freedom", "sure"),
    [(-1.8, 1, 1e9, False), (-2, 1, 1e9, True), (-0.55, 16, 1e9, True), (-0.45, 16, 1e9, False), (-2.1, 1, 4, False)],
)
def test_a_point_must_be_two_standard_errors_inside_and_more_if_sigma_is_uncertain(value, repeats, freedom, sure):
    noise, point = model(freedom=freedom), evaluation([0], 1.0, [value], repeats=repeats)
    noise.keep_if_surely_feasible(point, Backend())
    assert (noise.surely_feasible(point) is point) == sure


@pytest.mark.parametrize(("sigma", "survivor"), [(1.35, "best"), (1.45, "deep")])
def test_a_sure_point_goes_on_counting_down_to_four_fifths_of_the_margin(sigma, survivor):
    noise, outside = model(), evaluation([0], 0.0, [1.0], source_id=3)
    points = {"deep": evaluation([0], 2.0, [-9.0], source_id=1), "best": evaluation([0], 1.0, [-2.1], source_id=2)}
    for point in points.values():
        noise.keep_if_surely_feasible(point, Backend())
    noise.adopt(model(sigma).estimate)
    noise.keep_if_surely_feasible(outside, Backend())
    assert noise.surely_feasible(outside) is points[survivor]


def test_repeats_are_averaged_with_outliers_clipped_and_refine_sigma():
    values = iter([0.0, 1.0, -1.0, 1e6])
    harness = Harness(lambda x: (0.0, [next(values)]), X)
    harness.state.noise = model(freedom=3.0, effort=1)
    mean = harness.run(harness.work.requests.replicate(harness.work.point))
    clipped = np.array([0, 1, -1, 1 + 4])
    assert (mean.repeats, mean.max_constraint) == (4, clipped.mean())
    assert harness.state.noise.estimate.row_sigma == pytest.approx(np.sqrt((1 + clipped.var(ddof=1)) / 2))
    assert len({x.tobytes() for x in harness.points}) == 4


def test_a_lucky_iterate_is_measured_afresh_in_the_next_round():
    """Else no honest value could ever beat it."""
    rng = np.random.default_rng(0)
    harness = Harness(lambda x: (x @ x + 0.01 * rng.normal(), []), [0, 0])
    harness.run(run_round(harness.work))
    harness.state.iterate.point = evaluation([0, 0], -0.1)
    harness.run(run_round(harness.work))
    assert abs(harness.work.point.f) < 0.05
