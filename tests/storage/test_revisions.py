"""A change to a method's state needs only a new revision number."""

import json
import logging

import numpy as np
import optuna
import pytest

from phases import PHASES, bowl, drive, noisy_bowl
from support import objective_of, raise_revisions
from zo_plugins import Solver, ZOMinimaxSampler, minimize, study_result

KEPT = ("fun", "feasible", "status", "message", "nit", "nfev", "nfail", "ncev", "names", "options")


def of_another_revision(solver, change):
    """Its state as a release would have written it whose method has quite other fields."""
    state = json.loads(json.dumps(solver.state_dict()))
    search = state["state"]["search"]
    search.update(revision=search["revision"] + change, state={"@": "Unheard of", "field": [1, 2]})
    return state


@pytest.mark.parametrize("change", [-1, 1])
@pytest.mark.parametrize(("name", "stop"), [("smooth", 14), ("smooth", 70), ("noise", 100), ("adszog", 100)])
def test_the_result_outlives_the_state(name, stop, change, caplog):
    solver = PHASES[name].solver()
    drive(solver, stop, PHASES[name].evaluate)
    with caplog.at_level(logging.INFO, "zo_plugins"):
        restored = Solver.from_state_dict(of_another_revision(solver, change))
    assert "Another release" in caplog.text
    again = Solver.from_state_dict(restored.state_dict())
    for result in (restored.result(), again.result()):
        assert {field: result[field] for field in KEPT} == {field: solver.result()[field] for field in KEPT}
        assert str(result) == str(solver.result())


def test_the_search_goes_on_from_where_it_stood_and_not_from_the_start():
    solver = PHASES["smooth"].solver()
    drive(solver, 12)
    restored = Solver.from_state_dict(of_another_revision(solver, 1))
    assert restored.ask() == pytest.approx(solver.result().x_last, abs=1e-5)


def test_the_scales_still_come_from_the_users_start():
    """At the point where this run stood, the first variable is too near 0 to show how far it may have to move."""

    def evaluate(x):
        return (x[0] - 3 * (x[1] - 1)) ** 2 + (x[1] - 2) ** 2, []

    solver = Solver([1.0, 1.0], seed=0)
    solver.tell([1e-30, 1.0], *evaluate([1e-30, 1.0]))
    drive(solver, 1, evaluate)
    restored = Solver.from_state_dict(of_another_revision(solver, 1))
    drive(restored, 40, evaluate)
    assert restored.result().x == pytest.approx([3, 2], abs=1e-2)


def test_a_result_that_was_out_is_still_taken():
    solver = PHASES["smooth"].solver()
    drive(solver, 8)
    x = solver.ask()
    restored = Solver.from_state_dict(of_another_revision(solver, 1))
    restored.tell(x, -5.0, [-1, -1, -1])
    assert (restored.result().nfev, restored.result().fun) == (9, -5)


@pytest.mark.slow
def test_under_noise_no_lucky_point_becomes_the_answer():
    solver = PHASES["noise"].solver()
    drive(solver, 150, noisy_bowl)
    solver.tell([0.501, 0.501, 0.8], 0.17, [-1e-4, -0.1, -0.5])  # the new incumbent only looks feasible
    restored = Solver.from_state_dict(of_another_revision(solver, 1))
    for _ in range(40):
        assert restored.result().feasible
        assert bowl(restored.result().x)[1].max() <= 0
        drive(restored, 1, noisy_bowl)


def test_the_papers_methods_keep_their_penalty():
    solver = PHASES["adszog"].solver()
    drive(solver, 300)
    restored = Solver.from_state_dict(of_another_revision(solver, 1))
    drive(restored, 20)
    before, after = solver.result().options, restored.result().options
    assert (after["beta"], after["lam"]) == (before["beta"], before["lam"])


def test_the_surrogate_search_starts_with_what_the_archive_holds():
    phase = PHASES["surrogate"]
    solver = phase.solver()
    drive(solver, 30, phase.evaluate)
    restored = Solver.from_state_dict(of_another_revision(solver, 1))
    restored.ask()
    assert len(restored._session.saved().search.state.log.method.exploration.searches[0].data.x) > 20


@pytest.mark.parametrize(("name", "trials"), [("smooth", 50), ("noise", 50), ("noise", 120)])
def test_a_study_keeps_its_result_between_snapshots(name, trials, monkeypatch):
    phase, study = PHASES[name], optuna.create_study(sampler=ZOMinimaxSampler(seed=0))
    study.optimize(phase.objective, n_trials=trials)
    before = study_result(study)
    raise_revisions(monkeypatch)
    study.sampler = ZOMinimaxSampler()
    after = study_result(study)
    for field in ("params", "trial", "fun", "feasible", "status", "nit", "nfev", "ncev", "names"):
        assert after[field] == before[field]
    assert after.constraints.keys() == before.constraints.keys()
    study.optimize(phase.objective, n_trials=1)
    assert "zo:snapshot" in study.trials[-1].system_attrs


@pytest.mark.parametrize("seed", range(6))
def test_a_study_without_standings_shows_its_noise_by_its_trials(seed, monkeypatch):
    """So format 1 left it: the only report is that of the first snapshot, from before any noise was found."""
    rng = np.random.default_rng(seed)
    study = optuna.create_study(sampler=ZOMinimaxSampler(seed=seed))
    study.optimize(objective_of(lambda x: (bowl(x)[0], bowl(x)[1] + 0.02 * rng.normal(size=3)), [(0, 1)] * 3), 55)
    for trial in study.get_trials(deepcopy=False):
        trial.system_attrs.pop("zo:standing", None)
    raise_revisions(monkeypatch)
    study.sampler = ZOMinimaxSampler()
    result = study_result(study)
    assert not result.feasible or bowl(result.x)[1].max() <= 0


@pytest.mark.parametrize("more", [0, 5, 500])
def test_a_finished_run_keeps_its_success(more, tmp_path, monkeypatch):
    """A search that starts at this optimum cannot prove it."""

    def evaluate(x):
        return np.sum((x - [2, 1, -1]) ** 2), [x @ x - 1, x[0] - 0.7]

    settings = {"bounds": [(-3, 3)] * 3, "integrality": [0, 1, 0], "seed": 0, "checkpoint": tmp_path / "run"}
    before = minimize(evaluate, [2.5, -2, 2], **settings)
    raise_revisions(monkeypatch)
    after = minimize(evaluate, [2.5, -2, 2], max_evals=before.nfev + more, **settings)
    assert before.success
    assert (after.success, after.names, after.fun) == (True, before.names, pytest.approx(before.fun))


def test_a_success_falls_when_a_better_point_is_found():
    solver = PHASES["smooth"].solver()
    drive(solver, 70)
    restored = Solver.from_state_dict(of_another_revision(solver, 1))
    restored.tell([0.9] * 3, 0.1, [-1, -1, -1])
    restored.ask()
    assert solver.result().success
    assert restored.result().fun < 0.17
    assert not restored.result().success


def test_of_two_workers_with_different_revisions_the_older_stops(monkeypatch):
    objective, storage = PHASES["smooth"].objective, optuna.storages.InMemoryStorage()
    older, newer = (
        optuna.create_study(study_name="s", storage=storage, sampler=ZOMinimaxSampler(seed=0), load_if_exists=True)
        for _ in range(2)
    )
    older.optimize(objective, n_trials=10)
    with monkeypatch.context() as upgraded:
        raise_revisions(upgraded)
        newer.optimize(objective, n_trials=10)
    with pytest.raises(ValueError, match="newer zo-plugins has taken over"):
        older.optimize(objective, n_trials=1)
    raise_revisions(monkeypatch)
    newer.optimize(objective, n_trials=30)
    assert np.isclose(study_result(newer).fun, 0.18)
