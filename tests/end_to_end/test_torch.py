"""The torch backend on the CPU, and torch's and JAX's arrays on every backend. These skip without the libraries."""

import importlib
import json
import multiprocessing
import pickle
import re
import runpy
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import nevergrad as ng
import numpy as np
import optuna
import pytest
from scipy.optimize import LinearConstraint, NonlinearConstraint

import zo_nevergrad
from phases import CUBE, PHASES, bowl, drive
from support import StrictBackend, flat_values, objective_of, optional_library
from zo_plugins import (
    Catalogue,
    FiniteSum,
    IndexedConstraints,
    Solver,
    ZOMinimaxSampler,
    equality,
    minimize,
    set_constraints,
    study_result,
    trial_constraints,
)
from zo_plugins._backend import like, load_backend, pick

torch, jnp = optional_library("torch"), optional_library("jax.numpy")
pytestmark = pytest.mark.filterwarnings("error::UserWarning")  # torch only warns of a read-only array, or a gradient

CHECK = Path(__file__).parents[2] / "gpu" / "check.py"
METHODS = ["proxlinear", "surrogate", "regression", "dszog", "adszog"]
STEADY = {"beta": 5, "lam": 1, "eta_w": 0.02, "q": 6}  # with these, the end of a run hardly depends on its draws
KINDS = {
    "gradient": lambda values: torch.tensor(np.array(values, float), requires_grad=True) * 1,
    "bfloat16": lambda values: torch.tensor(np.array(values, float), dtype=torch.bfloat16, requires_grad=True),
    "jax": lambda values: jnp.asarray(np.array(values, np.float32)),
    "jax bfloat16": lambda values: jnp.asarray(np.array(values, float).astype(jnp.bfloat16)),
}


@pytest.fixture(params=KINDS)
def foreign(request):
    """Makes an array of that kind. The tests use numbers that bfloat16 holds exactly."""
    return KINDS[request.param]


@pytest.fixture(params=["numpy", "torch", "strict"])
def backend(request):
    return StrictBackend() if request.param == "strict" else request.param


# The backend


def circle(x, idx):
    """Tangents of the unit circle. It overwrites its arguments, as it may."""
    assert (x.dtype, idx.dtype) == (torch.float64, torch.int64)
    angle = idx.double() * (2 * np.pi / 5000)
    values = x[..., :1] * torch.cos(angle) + x[..., 1:2] * torch.sin(angle) - 1
    x.zero_(), idx.zero_()
    return values


def distance(x):
    return ((x - 2) ** 2).sum(-1)


@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize("indexed", [False, True])
@pytest.mark.parametrize("method", METHODS)
def test_every_method_ends_where_it_does_on_numpy(method, indexed, vectorized):
    def rows(x, idx):
        return circle(torch.as_tensor(x), torch.as_tensor(idx))

    constraints = IndexedConstraints(rows, 5000) if indexed else lambda x: rows(x, torch.arange(5000))
    budget, slack = {"proxlinear": (100, 1e-6), "surrogate": (16, 0.05), "regression": (16, 0.05)}.get(
        method, (280, 0.05)
    )
    settings = {"bounds": [(-3, 3)] * 2, "method": method, "vectorized": vectorized, "seed": 0, "max_evals": budget}
    settings["options"] = STEADY if method.endswith("dszog") else None
    ours, host = (
        minimize(distance, [0, 0], constraints=constraints, backend=b, **settings) for b in ("torch", "numpy")
    )
    assert distance(ours.x_last) == pytest.approx(distance(host.x_last), rel=slack)
    assert distance(ours.x_last) < 5
    assert all(type(value) is np.ndarray for value in (ours.x, ours.x_last))


class Watch(torch.overrides.TorchFunctionMode):
    """Notes the type of every tensor that an operation makes, and each strided matrix that it is given to read."""

    def __init__(self):
        super().__init__()
        self.dtypes, self.strided = set(), []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        made = function(*args, **(kwargs or {}))
        self.dtypes.add(made.dtype if torch.is_tensor(made) else None)
        if function.__name__ in ("matmul", "__matmul__", "index_select"):
            self.strided += [a.shape for a in args if torch.is_tensor(a) and a.numel() > 5000 and not a.is_contiguous()]
        return made


@pytest.mark.parametrize("method", ["proxlinear", "adszog"])
def test_a_run_ignores_torchs_defaults_and_never_reads_a_strided_jacobian(method):
    def constraints(x):
        return circle(x, torch.arange(5000, device="cpu"))

    state = torch.get_rng_state()
    with torch.device("meta"), Watch() as watch:  # a tensor that is made without a device has no values
        settings = {"method": method, "backend": "torch:cpu", "vectorized": True, "max_evals": 40, "seed": 0}
        result = minimize(distance, [0, 0], constraints=constraints, **settings)
    assert distance(result.x_last) < 8
    assert watch.dtypes - {None} == {torch.float64, torch.int64, torch.bool}
    assert watch.strided == []
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("name", ["noise", "rounding", "kinks", "walls", "failures", "lattice"])
def test_the_rarer_paths_follow_numpy(name):
    ours, host = (PHASES[name].minimize(backend=b, max_evals=100) for b in ("torch", "numpy"))
    assert ours.fun == pytest.approx(host.fun, rel=0.05)


@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize("method", METHODS)
def test_a_finite_sum_from_a_dict_start_within_known_constraints(method, vectorized):
    targets = torch.linspace(0.5, 1.5, 50, requires_grad=True)

    def loss(p, idx):
        return ((p["w"][..., None] - targets[idx]) ** 2).sum(-2) + (torch.as_tensor(p["b"])[..., None] - 0.5) ** 2

    def known(p, idx):
        assert isinstance(idx, type(p["w"]))
        return p["w"][..., :1] + idx * p["w"][..., 1:] - 1

    result = minimize(
        FiniteSum(loss, 50),
        {"w": torch.zeros(2, requires_grad=True), "b": 0.0},
        bounds={"w": (-2, 2), "b": (-2, 2)},
        known_constraints=[IndexedConstraints(known, 2), LinearConstraint([[0, 0, 1]], ub=0.25)],
        method=method,
        backend="torch",
        vectorized=vectorized,
        seed=0,
        max_evals=8 if method in ("surrogate", "regression") else 100,
    )
    assert result.feasible
    assert 0.735 < result.fun < (0.737 if method == "proxlinear" else 2)  # from 2.42


def test_every_front_end_takes_the_backend(front_end):
    assert front_end(bowl, *CUBE, 60, backend="torch").fun == pytest.approx(0.18)


@pytest.mark.parametrize("method", METHODS)
def test_a_state_dict_and_a_pickle_go_on_exactly(method):
    solver = Solver(CUBE[0], bounds=CUBE[1], method=method, backend="torch:cpu", seed=0)
    drive(solver, 11)
    state = json.loads(json.dumps(solver.state_dict()))
    copies = [Solver.from_state_dict(state), pickle.loads(pickle.dumps(solver))]
    expected = drive(solver, 6)
    assert state["backend"] == "torch"
    for copy in copies:
        np.testing.assert_array_equal(drive(copy, 6), expected)


@pytest.mark.parametrize("method", ["proxlinear", "adszog"])
def test_a_checkpoint_resumes_on_its_own_backend_only(method, tmp_path):
    settings = {"constraints": IndexedConstraints(circle, 5000), "method": method, "seed": 0, "vectorized": True}
    file = tmp_path / "run.json"
    first = minimize(distance, [0, 0], backend="torch", max_evals=8, checkpoint=file, **settings)
    resumed = minimize(distance, [0, 0], backend="torch:cpu", max_evals=100, checkpoint=file, **settings)
    assert resumed.nfev > first.nfev
    assert distance(resumed.x_last) < 5
    with pytest.raises(ValueError, match="written with backend 'torch', not 'numpy'"):
        minimize(distance, [0, 0], checkpoint=file, **settings)


def test_a_pickled_sampler_and_optimizer_go_on():
    study = optuna.create_study(sampler=ZOMinimaxSampler(seed=0, backend="torch"))
    optimizer = zo_nevergrad.ZOMinimaxOptimizer(backend="torch")(ng.p.Array(init=CUBE[0], lower=0, upper=1))
    for _ in range(2):
        study.optimize(objective_of(bowl, CUBE[1]), n_trials=25)
        for _ in range(25):
            optimizer.tell(candidate := optimizer.ask(), *bowl(candidate.value))
        study, optimizer = pickle.loads(pickle.dumps((study, optimizer)))
    assert [study_result(study).fun, optimizer.result().fun] == pytest.approx([0.18, 0.18], rel=1e-3)


def test_host_arrays_are_copied_whatever_their_flags():
    backend, values = load_backend("torch"), np.arange(4.0)
    locked = np.broadcast_to(values, (2, 4))[:, ::-1]
    tensor = backend.asarray(values)
    assert backend.asarray(locked).tolist() == like(locked, tensor).tolist() == locked.tolist()
    assert pick(tensor, np.array([0, 3])[::-1]).tolist() == backend.indices(np.array([0, 3])[::-1]).tolist() == [3, 0]
    backend.host(tensor)[:] = -1
    tensor += 1
    assert (values.tolist(), tensor.tolist()) == ([0, 1, 2, 3], [1, 2, 3, 4])
    assert backend.asarray([0.1]).item() == like(0.1, tensor).item() == 0.1


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [
        ("torch:cuda:99", RuntimeError, "no GPU|not there"),
        ("torch:mps", ValueError, "choose 'torch' for the CPU"),
        ("torch:cuda:x", ValueError, "Unknown backend"),
    ],
)
def test_every_front_end_refuses_a_device_that_is_not_there(name, error, message, front_end):
    with pytest.raises(error, match=message):
        front_end(pytest.fail, *CUBE, 5, backend=name)


def test_threads_may_evaluate_and_forked_processes_may_not():
    settings = {"constraints": IndexedConstraints(circle, 5000), "backend": "torch", "max_evals": 60}
    assert minimize(distance, [0, 0], workers=2, **settings).fun == pytest.approx(9 - 4 * 2**0.5, rel=1e-3)
    forking = ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("fork"))
    with forking, pytest.raises(ValueError, match=r"forked process.*spawn"):
        minimize(distance, [0, 0], executor=forking, **settings)


def test_the_check_prints_its_table():
    command = [sys.executable, CHECK, "torch", "--whole", "500", "--indexed", "5000"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "torch agrees with NumPy" in run.stderr
    assert run.stdout.count("times NumPy's speed |") == run.stdout.count("chunks of") == 3


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
def test_torch_on_a_gpu_agrees_with_numpy(front_end):
    assert runpy.run_path(str(CHECK))["disagreements"](load_backend("torch:cuda")) == []
    assert front_end(bowl, *CUBE, 60, backend="torch:cuda").fun == pytest.approx(0.18)


# Their arrays, on any backend


def test_every_form_of_constraint_values(foreign, backend):
    pair, one = foreign([-1, -2]), foreign(-0.5)
    forms = [
        (lambda x: pair, [-1, -2]),
        (lambda x: [one, -3.0, one], [-0.5, -3, -0.5]),
        (lambda x: [pair, one], [-1, -2, -0.5]),
        (lambda x: {"a": pair, "b": {"c": [one, one]}}, [-1, -2, -0.5, -0.5]),
        (lambda x: equality(pair, foreign([4, 8])), [-5, -3, -10, -6]),
        (lambda x: equality({"h": [one]}, 1), [-1.5, -0.5]),
        ({"type": "ineq", "fun": lambda x: pair}, [1, 2]),
        ({"type": "ineq", "fun": lambda x: [one, 1]}, [0.5, -1]),
        ({"type": "eq", "fun": lambda x: one}, [0.5 - 1e-6]),
        (NonlinearConstraint(lambda x: pair, -np.inf, foreign([1, 2])), [-2, -4]),
    ]
    for constraints, expected in forms:
        result = minimize(lambda x: (one, None), [0.0], constraints=constraints, backend=backend, max_evals=1)
        assert (result.fun, flat_values(result)) == (-0.5, pytest.approx(expected, abs=1e-12))


@pytest.mark.parametrize("vectorized", [False, True])
def test_indexed_functions_and_finite_sums(foreign, backend, vectorized):
    def constant(value):
        return lambda x, idx: foreign(np.full((*x.shape[:-1], idx.shape[0]), value))

    fun, rows = FiniteSum(constant(0.25), 3), IndexedConstraints(constant(-2), 5)
    result = minimize(fun, [0.0], constraints=rows, backend=backend, vectorized=vectorized, max_evals=1)
    assert (result.fun, result.feasible, result.ncev) == (0.25, True, 5)


def test_a_vectorized_pair(foreign, backend):
    for f in (foreign([0.5]), [foreign(0.5)]):
        result = minimize(lambda x, f=f: (f, foreign([[-1, 2]])), [0.0], backend=backend, vectorized=True, max_evals=1)
        assert (result.fun, flat_values(result)) == (0.5, [-1, 2])


def test_every_front_end_is_told_them(front_end, foreign, backend):
    as_objective = float if front_end.__name__ == "through_optuna" else foreign  # Optuna converts that one itself
    result = front_end(lambda x: (as_objective(0.5), {"a": foreign([-1, -2])}), *CUBE, 2, backend=backend)
    assert (result.fun, flat_values(result)) == (0.5, [-1, -2])


def test_a_solver_takes_them_as_start_bounds_point_and_values(foreign, backend):
    solver = Solver(foreign([0.5, 1]), bounds=foreign([[0, 1], [0, 4]]), integrality=foreign([0, 1]), backend=backend)
    solver.tell(foreign(solver.ask()), foreign([3]), foreign([-1]))
    solver.tell([foreign(0.25), 2], [foreign(2)], [foreign(-2)])
    result = solver.result()
    assert (result.x.tolist(), result.fun, flat_values(result)) == ([0.25, 2], 2, [-2])


def test_a_dict_start_takes_them(foreign):
    start = {"w": foreign([[0.5, 1]]), "b": foreign(2), "v": [foreign(1), 0], "k": foreign(4)}
    bounds = {"w": (foreign(0), foreign(1)), "b": foreign([0, 4]), "v": None, "k": Catalogue(foreign([8, 4]))}
    point = Solver(start, bounds=bounds).ask()
    assert {name: np.array(v).tolist() for name, v in point.items()} == {"w": [[0.5, 1]], "b": 2, "v": [1, 0], "k": 4}


def test_a_catalogue_may_choose_among_tensors():
    choices = [torch.zeros(2), torch.ones(2)]
    assert Solver({"t": choices[1], "x": 0.0}, bounds={"t": Catalogue(choices), "x": None}).ask()["t"] is choices[1]


def test_set_constraints_takes_them_under_another_sampler(foreign):
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler())
    set_constraints(trial := study.ask(), {"a": foreign([-1, 2]), "b": [foreign(0.5)]})
    values = trial_constraints(study.tell(trial, 0.0))
    assert {name: array.tolist() for name, array in values.items()} == {"a": [-1, 2], "b": [0.5]}


def test_an_equality_keeps_its_tolerance_in_bfloat16(foreign):
    assert equality(foreign(1.0)).tolist() == [1 - 1e-6, -1 - 1e-6]


@pytest.mark.parametrize("library", [torch, jnp])
def test_booleans_and_complex_numbers_are_told_apart_as_in_numpy(library, backend):
    with pytest.raises(TypeError, match="is complex"):
        minimize(lambda x: (0, library.asarray([1j])), [0.0], backend=backend)
    with pytest.raises(TypeError, match="boolean"):
        minimize(lambda x: (0, library.asarray([True])), [0.0], backend=backend, max_evals=1)
    rule = {"known_constraints": lambda x: library.asarray(bool(x[0] <= 1)), "backend": backend, "max_evals": 12}
    assert 0 < minimize(distance, [0.0], **rule).x[0] <= 1


def test_a_network_under_autograd_is_tuned_and_keeps_no_graph(backend):
    layer = torch.nn.Linear(2, 1, bias=False, dtype=torch.float64)
    torch.nn.init.ones_(layer.weight)

    def evaluate(x):
        x = torch.tensor(x, requires_grad=True)
        return distance(x), layer(x) - 1

    assert minimize(evaluate, [0, 0], backend=backend, max_evals=50).fun == pytest.approx(4.5)
    assert layer.weight.grad is None


def test_the_network_example_gains_and_keeps_every_limit():
    example = Path(__file__).parents[2] / "examples" / "network.py"
    printed = subprocess.run(
        [sys.executable, example, "--steps", "150"], capture_output=True, text=True, check=True
    ).stdout
    (before, _), (after, rise) = np.array(
        re.findall(r"loss (\S+) on smudged scans, largest rise (\S+);", printed), float
    )
    assert "11,260 weights" in printed
    assert after < before / 2
    assert rise <= 0.05


def test_a_step_of_adszog_is_short_and_neither_uploads_nor_waits():
    operations = importlib.import_module("operations")
    for case in operations.CASES.values():
        count, _, uploads, waits = operations.totals(operations.in_a_step(*case))
        assert count < 200 and uploads == waits == 0


@pytest.mark.parametrize("method", ["auto", "regression", "adszog"])
def test_every_wait_is_counted(method):
    """Outside `Backend.host`, only these operations would wait for a GPU."""
    operations, backend = importlib.import_module("operations"), load_backend("torch")
    limits = [operations.WHOLE, operations.INDEXED, operations.INDEXED]
    settings = {"bounds": [(-2, 2)] * 8, "max_evals": 60, "method": method, "vectorized": True, "seed": 0}
    with operations.Counting() as mode:
        minimize(lambda x: ((x - 0.5) ** 2).sum(1), np.zeros(8), constraints=limits, backend=backend, **settings)
    assert backend.syncs > 0 and not {name for name, _ in mode.counts} & operations.WAITS
