"""What users stored with each release opens with its best point and its counts, and goes on to the optimum."""

import gzip
import json
import pickle
import pickletools
import shutil
import tarfile
from fnmatch import fnmatch
from pathlib import Path

import nevergrad as ng
import numpy as np
import optuna
import pytest

import zo_nevergrad
import zo_plugins
from fixtures.make import FRONT_STOP, FRONTS, arithmetic, below_the_top, ring_front, sampler_for, storage_at
from phases import PHASES, TANGENTS, bowl, drive
from support import objective_of, raise_revisions
from zo_plugins import Solver, ZOMinimaxSampler, study_result
from zo_plugins._methods import new_method

FIXTURES = Path(__file__).parents[1] / "fixtures"
REVISIONS = {"format1": 1, "format2": 3}  # of the methods that wrote each archive


def expectations(release):
    with tarfile.open(FIXTURES / f"{release}.tar.xz") as archive:
        return json.load(archive.extractfile("expected.json"))


EXPECTED = {(release, name): told for release in REVISIONS for name, told in expectations(release).items()}
STORED_RUNS = [
    pytest.param(release, name, marks=[pytest.mark.slow] * fnmatch(name, "restarts.*.checkpoint"))
    for release, name in EXPECTED
    if not name.endswith(".result")
]


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    for release in REVISIONS:
        with tarfile.open(FIXTURES / f"{release}.tar.xz") as archive:
            archive.extractall(folder / release, filter="data")
    return folder


def open_checkpoint(path, phase):
    def go_on(count):
        return phase.minimize(checkpoint=path, max_evals=nfev + count, restarts=True)

    nfev = (opened := phase.minimize(checkpoint=path, max_evals=1)).nfev
    yield opened
    for count in (10, 60, 200, phase.budget + 200):
        yield go_on(count)


def open_solver(path, phase):
    if path.suffix == ".state":
        solver = Solver.from_state_dict(json.loads(path.read_text()))
    else:
        solver = pickle.loads(path.read_bytes())
    for _ in range(phase.budget // 10 + 2):
        yield solver.result()
        drive(solver, 10, phase.evaluate)


def open_study(path, phase):
    if path.suffix == ".study":
        study = pickle.loads(path.read_bytes())
    else:
        study = optuna.load_study(study_name=None, storage=storage_at(path), sampler=sampler_for(phase))
    for _ in range(phase.budget // 5 + 2):
        yield study_result(study)
        study.optimize(phase.objective, n_trials=5)


def open_dump(path, phase):
    optimizer = zo_nevergrad.ZOMinimax.load(path)
    yield optimizer.result()
    if optimizer.num_ask:  # the candidate that was out when the optimizer was dumped
        waiting = pickle.loads(path.with_suffix(".candidate").read_bytes())
        optimizer.tell(waiting, *phase.evaluate(waiting.value))
    for _ in range(phase.budget):
        candidate = optimizer.ask()
        optimizer.tell(candidate, *phase.evaluate(candidate.value))
        yield optimizer.result()


OPENERS = {".checkpoint": open_checkpoint, ".state": open_solver, ".solver": open_solver, ".nevergrad": open_dump}


@pytest.mark.parametrize(("release", "name"), STORED_RUNS)
def test_a_stored_run_opens_and_goes_on(released, tmp_path, release, name):
    for path in (released / release).glob(f"{name.rpartition('.')[0]}.*"):
        shutil.copy(path, tmp_path)
    path, phase, expected = tmp_path / name, PHASES[name.split(".")[0]], EXPECTED[release, name]
    results = OPENERS.get(path.suffix, open_study)(path, phase)
    opened = next(results)
    replayable = (
        release != "format1" and json.loads((released / release / "arithmetic.json").read_text()) == arithmetic()
    )
    exact = replayable and new_method(phase.settings.get("method", "proxlinear"), {}).revision == REVISIONS[release]
    exact &= not (name.startswith("long-vector") and path.suffix == ".journal")  # a study truncates such vectors
    fields = ["nfev", "nfail"] + ["method", "nit", "ncev", "status", "names"] * exact
    assert {field: opened[field] for field in fields} == {field: expected[field] for field in fields}
    # Under noise the answer is the method's judgement, which format 1 kept only as of an iteration's start.
    if replayable or (phase.truth is None and (release == "format1" or phase.indexed is None)):
        assert (opened.x.tolist(), opened.feasible) == (expected["x"], expected["feasible"])
        assert opened.fun == pytest.approx(expected["fun"], nan_ok=True)
    assert not opened.feasible or phase.true_values(opened.x)[1].max(initial=0) <= 0
    assert any(later.nfev > opened.nfev and phase.is_solved_by(later) for later in results)


@pytest.mark.parametrize(("release", "name"), [key for key in EXPECTED if key[1].endswith(".result")])
def test_a_pickled_result_opens_whole(released, release, name):
    result, expected = pickle.loads((released / release / name).read_bytes()), EXPECTED[release, name]
    assert (result.x.tolist(), result.fun, result.names) == (expected["x"], expected["fun"], expected["names"])
    assert (result.status, result.status.name in ("CONVERGED", "BUDGET")) == (expected["status"], True)
    assert f"{result.nfev:,} evaluations" in str(result)
    assert result.table()["name"] == expected["names"]


@pytest.mark.parametrize("later", [False, True])
@pytest.mark.parametrize("name", FRONTS)
def test_a_stored_front_opens_whole_and_goes_on(released, tmp_path, monkeypatch, name, later):
    if later:
        raise_revisions(monkeypatch)
    path = Path(shutil.copy(released / "format2" / name, tmp_path))
    expected = json.loads((released / "format2" / "fronts.json").read_text())[name]
    assert [point.fun.tolist() for point in ring_front(path, FRONT_STOP).front] == expected
    assert len(ring_front(path, FRONT_STOP + 15).front) > len(expected)
    assert "ring" in str(pickle.loads((released / "format2" / "ring.result").read_bytes()))


@pytest.mark.parametrize("release", REVISIONS)
def test_pickled_public_names_open(released, release):
    *functions, indexed, finite_sum, configured = pickle.loads((released / release / "public.pickle").read_bytes())
    assert functions == [zo_plugins.minimize, zo_plugins.equality, Solver]
    assert (indexed, type(finite_sum), finite_sum.n) == (TANGENTS, zo_plugins.FiniteSum, 5)
    assert configured(2, budget=9).minimize(np.sum).loss < 0


def test_a_pickle_names_none_of_the_classes_that_are_free_to_move():
    """Whatever a pickle names has to stay importable for ever. Add to this list only with that in mind."""
    phase, space = PHASES["working-set"], ng.p.Array(shape=(3,))
    space.register_cheap_constraint(below_the_top)
    optimizer = zo_nevergrad.ZOMinimaxOptimizer(indexed_constraints=TANGENTS)(space, budget=9)
    optimizer.tell(optimizer.ask(), 1.0)
    optimizer.ask()
    study = optuna.create_study(sampler=sampler_for(phase))
    study.optimize(phase.objective, n_trials=3)
    kept = [optimizer, study, study_result(study), phase.solver()]
    names = {name for op, name, _ in pickletools.genops(pickle.dumps(kept, protocol=3)) if op.name == "GLOBAL"}
    assert {name.replace(" ", ".") for name in names if name.startswith("zo_")} == {
        "zo_nevergrad._optimizer.ZOMinimaxOptimizer",
        "zo_nevergrad._optimizer._Optimizer",
        "zo_optuna._sampler.ZOMinimaxSampler",
        "zo_plugins._backend.Backend",
        "zo_plugins._methods.common.protocol.Status",
        "zo_plugins._problem.functions.IndexedConstraints",
        "zo_plugins._results.result.Result",
        "zo_plugins._solver.Solver",
    }


@pytest.mark.parametrize("method", ["proxlinear", "adszog"])
def test_a_format_1_checkpoint_opens(method):
    solver = Solver.from_state_dict(json.loads((FIXTURES / f"format1-{method}.json").read_text()))
    assert (solver.result().nfev, solver.result().method) == (12, method)
    drive(solver, 1200)
    assert solver.result().x_last == pytest.approx([0.5, 0.5, 0.8], abs=0.03)


def test_a_format_1_study_opens(tmp_path):
    path = tmp_path / "study.log"
    path.write_bytes(gzip.decompress((FIXTURES / "format1-study.log.gz").read_bytes()))
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(str(path)))
    study = optuna.load_study(study_name="bowl", storage=storage, sampler=ZOMinimaxSampler())
    assert (study_result(study).nfev, study_result(study).fun) == (len(study.trials), study.best_value)
    study.optimize(objective_of(bowl, [(0, 1)] * 3), n_trials=10)
    assert study_result(study).fun == pytest.approx(0.18)
