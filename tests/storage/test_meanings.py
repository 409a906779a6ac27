"""What format 2 stored keeps its meaning, also where today's rules for new evaluations differ."""

import json
import shutil
import tarfile
from functools import partial
from pathlib import Path

import optuna
import pytest

import zo_nevergrad
from fixtures.make import storage_at
from fixtures.make_meanings import BOX, STUDIES, conditional, design, point, rule, ruled
from support import checkpoint_data
from zo_plugins import ZOMinimaxSampler, minimize, set_constraints, study_result, trials_table

CALL = {"x0": [4, 1], "bounds": BOX, "seed": 0}


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("meanings")
    with tarfile.open(Path(__file__).parents[1] / "fixtures" / "format2-meanings.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture
def stored(released, tmp_path):
    return lambda name: Path(shutil.copy(released / name, tmp_path))


def assert_as_released(result, released, name):
    expected = json.loads((released / "expected.json").read_text())[name]
    assert (result.x.tolist(), result.fun, result.feasible, result.nfev) == (pytest.approx(expected[0]), *expected[1:])


def load(path, **settings):
    return optuna.load_study(study_name=None, storage=storage_at(path), sampler=ZOMinimaxSampler(**settings))


@pytest.mark.parametrize("name", STUDIES)
def test_a_study_has_its_answer_also_once_all_its_trials_are_read_again(name, stored, released):
    objective, trials, settings = STUDIES[name]
    path = stored(f"{name}.journal")
    assert_as_released(study_result(optuna.load_study(study_name=None, storage=storage_at(path))), released, name)
    study = load(path, **settings | {"method": "adszog"})  # another method begins from the study's trials
    before = study_result(study)
    study.optimize(partial(objective, absent=-float("inf")) if objective is conditional else objective, n_trials=2)
    after = study_result(study)
    assert_as_released(before, released, name)
    assert (after.feasible, after.fun) == (True, pytest.approx(before.fun, abs=1e-6))
    assert after.evaluations()["number"] == list(range(trials + 2))


def test_an_old_trial_that_left_out_a_limit_has_met_it_and_a_new_one_has_not(stored):
    study = load(stored("conditional.journal"))
    best = study_result(study)
    study.enqueue_trial(best.params)
    study.optimize(conditional, n_trials=1)
    table = trials_table(study)
    assert (table["feasible"][best.trial], table["feasible"][-1]) == (True, None)
    assert table["constraints_thin"][best.trial] is None


def test_an_old_trial_from_before_a_limit_has_not_met_it(stored):
    assert True not in trials_table(load(stored("late limit.journal")))["feasible"][:20]


@pytest.mark.parametrize(("settings", "optimum"), [(rule(3), 3), (rule(1), 1), ({}, 0)])
def test_an_old_study_goes_on_under_other_rules(settings, optimum, stored):
    study = load(stored("ruled.journal"), **settings)
    before = study_result(study)
    assert before.feasible == (before.params["x"] >= optimum) == (optimum < 3)
    study.optimize(ruled, n_trials=25)
    assert study_result(study).fun == pytest.approx(optimum, abs=1e-3)


def test_an_old_study_takes_a_new_limit(stored):
    def objective(trial):
        x, y = point(trial)
        set_constraints(trial, {"floor": 2 - x, "thin": -1.0, "new": 3 - x})
        return x + (y - 3) ** 2

    study = load(stored("conditional.journal"))
    study.optimize(objective, n_trials=25)
    assert study_result(study).fun == pytest.approx(3, abs=1e-3)


def test_a_checkpoint_keeps_its_change_and_says_which_evaluations_it_had_dropped(stored, released):
    path = stored("changed.json")
    result = minimize(design, checkpoint=path, max_evals=1, **CALL)
    assert_as_released(result, released, "changed")
    log = result.evaluations()
    assert (log["state"][0], log["epoch"][0], log["epoch"][-1]) == ("NOT_KEPT", 0, 1)
    assert result.fun in log["value"]
    assert checkpoint_data(path)["format"] == 3


def test_a_checkpoints_log_begins_with_its_archive(stored, released):
    path = stored("long.json")
    assert_as_released(minimize(design, checkpoint=path, max_evals=1, **CALL), released, "long")
    minimize(design, checkpoint=path, max_evals=1, **CALL | {"bounds": [(3, 5), (0, 5)]})
    result = minimize(design, checkpoint=path, max_evals=1, **CALL)
    assert result.fun == pytest.approx(2)
    assert result.evaluations()["state"][:400].count("COMPLETE") >= 192


@pytest.mark.parametrize("limit", [2, 3])
def test_a_checkpoints_known_constraints_are_told_from_its_others(limit, stored):
    call = {"known_constraints": lambda x: limit - x[0], "checkpoint": stored("known.json")}
    result = minimize(lambda x: design(x, 1), **call, **CALL)
    assert (result.fun, result.names) == (pytest.approx(limit), ["known"])
    assert set(result.evaluations()["epoch"]) == {0}


def test_a_json_checkpoint_keeps_its_mode_and_its_link(stored, tmp_path):
    path, link = stored("long.json"), tmp_path / "link"
    path.chmod(0o660)
    link.symlink_to(path)
    minimize(design, checkpoint=link, max_evals=410, restarts=True, **CALL)
    assert (link.is_symlink(), path.stat().st_mode & 0o777, checkpoint_data(path)["format"]) == (True, 0o660, 3)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["link", "long.json"]


def test_a_dump_with_an_enormous_range_keeps_its_coordinates(stored, released):
    optimizer = zo_nevergrad.ZOMinimax.load(stored("wide.nevergrad"))
    assert_as_released(optimizer.result(), released, "wide dump")
    assert optimizer.ask().value == pytest.approx(optimizer.result().x_last, abs=100)
