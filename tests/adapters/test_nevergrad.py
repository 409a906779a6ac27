from concurrent.futures import ThreadPoolExecutor

import nevergrad as ng
import numpy as np
import pytest
from nevergrad.optimization import test_optimizerlib as shipped
from nevergrad.optimization import test_suggest as shipped_suggest

import zo_nevergrad
from phases import bowl
from support import Recorded

pytestmark = pytest.mark.filterwarnings("ignore:.*(Clipping very high|sigma away)")


def optimizer_for(space, budget, name="ZOMinimax", **arguments):
    space.random_state.seed(0)
    return ng.optimizers.registry[name](space, budget=budget, **arguments)


def box():
    return ng.p.Array(init=np.full(3, 0.1), lower=0, upper=1)


def drive(optimizer, count):
    values = []
    for _ in range(count):
        candidate = optimizer.ask()
        optimizer.tell(candidate, *bowl(candidate.value))
        values.append(candidate.value.tolist())
    return values


@pytest.mark.parametrize("name", ["ZOMinimax", "DSZOG", "ADSZOG"])
def test_nevergrads_own_checks(name):
    np.random.seed(0)
    shipped.check_optimizer(ng.optimizers.registry[name])
    shipped_suggest.test_optimizers_suggest(name)


def test_nevergrads_own_minimal_test():
    np.random.seed(0)
    shipped.test_optimizers_minimal("ZOMinimax")  # it skips the other two by their names


def test_instrumentation_with_a_constraint():
    optimizer = optimizer_for(ng.p.Instrumentation(x=ng.p.Scalar(lower=-100, upper=100)), 100)
    best = optimizer.minimize(lambda x: (x - 5.67) ** 2, constraint_violation=[lambda value: 7 - value[1]["x"]])
    assert 7 <= best.kwargs["x"] < 7 + 1e-6
    assert best.loss == (best.kwargs["x"] - 5.67) ** 2


def test_constraints_by_position_keyword_and_minimize_agree():
    by_position, by_keyword, by_minimize = (optimizer_for(box(), 40) for _ in range(3))
    drive(by_position, 40)
    for _ in range(40):
        candidate = by_keyword.ask()
        by_keyword.tell(candidate, bowl(candidate.value)[0], constraint_violation=list(bowl(candidate.value)[1]))
    by_minimize.minimize(lambda x: bowl(x)[0], constraint_violation=[lambda x: bowl(x)[1]])
    assert str(by_position.result()) == str(by_keyword.result()) == str(by_minimize.result())
    assert by_position.recommend().loss == pytest.approx(0.18)


def test_a_nan_loss_is_a_failed_evaluation():
    rng, optimizer = np.random.default_rng(0), optimizer_for(box(), 100)
    optimizer.minimize(lambda x: rng.choice([np.nan, np.inf]) if rng.random() < 0.2 else bowl(x)[0])
    assert optimizer.result().nfail > 10
    assert optimizer.recommend().loss < 1e-10


@pytest.mark.slow
def test_a_box_of_boolean_cheap_constraints():
    optimizer = optimizer_for(ng.p.Array(shape=(6,)), 70)
    for i in range(6):
        optimizer.parametrization.register_cheap_constraint(lambda x, i=i: bool(x[i] <= 0.5))
        optimizer.parametrization.register_cheap_constraint(lambda x, i=i: bool(x[i] >= -0.5))
    target = np.linspace(-1, 1, 6)
    recorded = Recorded(lambda x: np.sum((x - target) ** 2))
    best = optimizer.minimize(recorded)
    assert np.abs(recorded.points).max() <= 0.5
    assert best.loss < np.sum((target - target.clip(-0.5, 0.5)) ** 2) + 0.05


def test_nested_graded_cheap_constraints_are_never_violated():
    point = ng.p.Array(init=np.array([3.0, 0.0]))
    point.register_cheap_constraint(lambda x: float(1 - x @ x))
    recorded = Recorded(lambda x: np.sum((x - 2) ** 2))
    best = optimizer_for(ng.p.Dict(point=point), 80).minimize(lambda value: recorded(value["point"]))
    assert np.linalg.norm(recorded.points, axis=1).max() <= 1
    assert best.value["point"] == pytest.approx([0.5**0.5] * 2, abs=1e-3)


def test_an_impossible_cheap_constraint_does_not_stall():
    space = ng.p.Array(shape=(2,))
    space.register_cheap_constraint(lambda x: False)
    optimizer = optimizer_for(space, 10)
    optimizer.minimize(np.sum)
    assert (optimizer.num_tell, optimizer.result().feasible) == (10, False)


@pytest.mark.slow
def test_every_kind_of_parameter_is_optimized():
    space = ng.p.Instrumentation(
        ng.p.Log(lower=1e-5, upper=1),
        count=ng.p.Scalar(lower=0, upper=30).set_integer_casting(),
        floor=ng.p.Scalar(init=5).set_bounds(lower=2),
        level=ng.p.TransitionChoice([1, 2, 4, 8, 16]),
        shape=ng.p.Choice(["flat", ng.p.Dict(radius=ng.p.Scalar(lower=0, upper=2)), "steep"]),
        constant="unused",
    )

    def loss(rate, count, floor, level, shape, constant):
        last = 1.0 if isinstance(shape, str) else (shape["radius"] - 1.5) ** 2
        return np.log10(rate / 1e-3) ** 2 + (count - 11) ** 2 / 10 + floor + abs(np.log2(level) - 3) + last

    assert optimizer_for(space, 300).minimize(loss).loss == pytest.approx(2, abs=1e-4)


@pytest.mark.parametrize("batch_mode", [True, False])
def test_many_workers(batch_mode):
    recorded, optimizer = Recorded(lambda x: bowl(x)[0]), optimizer_for(box(), 200, num_workers=8)
    with ThreadPoolExecutor(8) as executor:
        best = optimizer.minimize(
            recorded, executor=executor, batch_mode=batch_mode, constraint_violation=[lambda x: bowl(x)[1]]
        )
    assert recorded.distinct == 200
    assert best.loss == pytest.approx(0.18)


def test_dump_and_load_continue_exactly(tmp_path):
    optimizer = optimizer_for(box(), 100)
    drive(optimizer, 9)
    waiting = optimizer.ask()
    optimizer.dump(tmp_path / "optimizer.pkl")
    loaded = zo_nevergrad.ZOMinimax.load(tmp_path / "optimizer.pkl")
    for each in (optimizer, loaded):
        each.tell(waiting, *bowl(waiting.value))
    assert drive(loaded, 30) == drive(optimizer, 30)


def test_suggestions_and_unasked_tells_move_the_search():
    optimizer = optimizer_for(box(), 100)
    optimizer.suggest(np.array([0.3, 0.3, 0.3]))
    drive(optimizer, 1)
    good = optimizer.parametrization.spawn_child(new_value=np.array([0.49, 0.5, 0.8]))
    optimizer.tell(good, *bowl(good.value))
    assert optimizer.recommend() is good
    assert optimizer.ask().value == pytest.approx(good.value, abs=1e-5)
