"""Nevergrad with a list of losses."""

import nevergrad as ng
import numpy as np
import pytest

import zo_nevergrad

pytestmark = pytest.mark.filterwarnings("ignore::nevergrad.common.errors.LossTooLargeWarning")


def new_optimizer(kind=zo_nevergrad.ZOMinimax, budget=50):
    space = ng.p.Array(init=[1.0, 1.0], lower=0, upper=1.5)
    space.random_state.seed(0)
    return kind(space, budget=budget)


def run(optimizer, count):
    for _ in range(count):
        x = (candidate := optimizer.ask()).value
        optimizer.tell(candidate, np.nan if optimizer.num_tell in (0, 9) else list(x), [1 - x @ x])
    return optimizer


def test_pareto_front_agrees_with_the_result():
    optimizer = run(new_optimizer(), 60)
    result, candidates = optimizer.result(), optimizer.pareto_front()
    assert [each.losses.tolist() for each in candidates] == [point.fun.tolist() for point in result.front]
    assert all(np.array_equal(point.params, point.fun) for point in result.front)
    assert min(each.value @ each.value for each in candidates) >= 1
    assert np.array_equal(optimizer.recommend().value, result.fun)
    three = np.array([each.value for each in optimizer.pareto_front(3)])
    assert three == pytest.approx(np.array([[0, 1], [0.7, 0.7], [1, 0]]), abs=0.1)


def test_a_dump_resumes_exactly(tmp_path):
    run(new_optimizer(), 14).dump(tmp_path / "dump")
    resumed = run(ng.optimizers.base.Optimizer.load(tmp_path / "dump"), 12)
    expected = run(new_optimizer(), 26)
    assert [p.fun.tolist() for p in resumed.result().front] == [p.fun.tolist() for p in expected.result().front]


def test_minimize_with_a_reference_point():
    optimizer = new_optimizer(budget=30)
    optimizer.tell(ng.p.MultiobjectiveReference(), [5, 5])
    optimizer.minimize(lambda x: [x @ x, (x - 1) @ (x - 1)])
    assert np.min([each.losses for each in optimizer.pareto_front()], axis=0).max() < 0.01


@pytest.mark.parametrize(
    ("losses", "text"),
    [
        ([[1, 2], [1, 2, 3]], "was 2, and is now 3"),
        ([[1, 2], 1], "is now 1"),
        ([1, [1, 2]], "was 1"),
        ([[1] * 5], "at most 4"),
    ],
)
def test_bad_counts(losses, text):
    optimizer = new_optimizer()
    for loss in losses[:-1]:
        optimizer.tell(optimizer.ask(), loss)
    with pytest.raises(ValueError, match=text):
        optimizer.tell(optimizer.ask(), losses[-1])
    assert optimizer.result().nfev == len(losses) - 1


def test_a_paper_method_is_refused():
    optimizer = new_optimizer(zo_nevergrad.ZOMinimaxOptimizer(method="dszog"))
    with pytest.raises(ValueError, match="one objective only"):
        optimizer.tell(optimizer.ask(), [1, 2])


def test_failures_before_the_first_losses_are_counted():
    optimizer = zo_nevergrad.ZOMinimax(ng.p.Array(init=[0.5, 0.5], lower=0, upper=1))
    for k in range(6):
        candidate = optimizer.ask()
        optimizer.tell(candidate, np.nan if k < 3 else list(candidate.value))
    assert "3 of 6 evaluations failed" in optimizer.result().message
