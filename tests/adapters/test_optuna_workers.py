"""Several workers on one study, some of which die."""

import multiprocessing
import time
import uuid

import numpy as np
import optuna
import pytest
from optuna.trial import TrialState

import problems
import study_worker
from phases import bowl
from support import objective_of
from zo_plugins import ZOMinimaxSampler, study_result

pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")


@pytest.mark.slow
def test_four_processes_with_sigkills_solve_one_study(postgres):
    problem = study_worker.PROBLEM
    enough = problem.best + 0.01 * abs(problem.best)
    study, rng = optuna.create_study(study_name=uuid.uuid4().hex, storage=postgres), np.random.default_rng(0)

    context = multiprocessing.get_context("forkserver")  # so that seven processes share one import
    context.set_forkserver_preload(["zo_optuna", "optuna.storages._rdb.models", "alembic.command", "psycopg"])

    def start():
        worker = context.Process(target=study_worker.work, args=(study.study_name, postgres))
        worker.start()
        return worker

    workers, kills, next_kill = [start() for _ in range(4)], 0, 15
    try:
        while len(trials := study.get_trials(deepcopy=False)) < 1500:
            assert all(worker.is_alive() for worker in workers)
            # A database reads a trial's value and its attributes in separate queries.
            feasible = [t.value for t in trials if t.value and t.system_attrs.get("constraints", [1])[0] <= 0]
            if kills >= 3 and min(feasible, default=np.inf) <= enough:
                break
            if len(trials) > next_kill and kills < 3:
                workers[kills].kill()
                workers[kills].join()
                workers[kills], kills, next_kill = start(), kills + 1, next_kill + rng.integers(5, 20)
            time.sleep(rng.uniform(0.3, 1))
    finally:
        for worker in workers:
            worker.kill()
            worker.join()
    complete = study.get_trials(states=[TrialState.COMPLETE])
    assert kills >= 3
    assert len(study.trials) - len(complete) <= kills + 4
    assert len({tuple(sorted(trial.params.items())) for trial in complete}) == len(complete)
    result = study_result(study)
    assert result.feasible
    assert result.fun <= enough


@pytest.mark.slow
@pytest.mark.parametrize("m", [50, 20_000])
def test_separate_samplers_share_one_search(m):
    problem, storage, rng = problems.planted(5, m)[0], optuna.storages.InMemoryStorage(), np.random.default_rng(0)
    studies = [
        optuna.create_study(study_name="s", storage=storage, sampler=ZOMinimaxSampler(seed=i), load_if_exists=True)
        for i in range(3)
    ]
    objective, waiting = objective_of(problem.evaluate, problem.bounds), {}
    for worker in rng.integers(3, size=220):
        if worker in waiting:
            studies[worker].tell(*waiting[worker])
        trial = studies[worker].ask()
        waiting[worker] = trial, objective(trial)
    assert len({tuple(trial.params.values()) for trial in studies[0].trials}) == 220
    assert all(problem.gap(study_result(study).x) < 1e-3 for study in studies)


def test_a_worker_whose_commit_loses_a_race_rejoins(monkeypatch):
    """The second worker commits while the first is between its reading and its writing."""
    storage, objective = optuna.storages.InMemoryStorage(), objective_of(bowl, [(0, 1)] * 3)
    first, second = (
        optuna.create_study(study_name="s", storage=storage, sampler=ZOMinimaxSampler(seed=i), load_if_exists=True)
        for i in range(2)
    )
    write, racing = storage.set_trial_system_attr, []

    def slow_write(trial_id, key, value):
        if key == "zo:claim" and trial_id % 3 == 0 and not racing:
            racing.append(True)
            second.optimize(objective, n_trials=1)
            racing.clear()
        write(trial_id, key, value)

    monkeypatch.setattr(storage, "set_trial_system_attr", slow_write)
    first.optimize(objective, n_trials=70)
    assert len({tuple(trial.params.values()) for trial in first.trials}) == len(first.trials) > 90
    assert str(study_result(first)) == str(study_result(second))
    assert first.best_value == pytest.approx(0.18)


@pytest.mark.slow
def test_heartbeats_fail_a_dead_trial_and_its_retry_counts(tmp_path):
    retry = getattr(optuna.storages, "RetryHeartbeatStaleTrialCallback", None)
    keywords = (
        {"heartbeat_stale_trial_callback": retry()}
        if retry
        else {"failed_trial_callback": optuna.storages.RetryFailedTrialCallback()}
    )
    storage = optuna.storages.RDBStorage(f"sqlite:///{tmp_path}/s.db", heartbeat_interval=1, grace_period=1, **keywords)
    study, objective = (
        optuna.create_study(storage=storage, sampler=ZOMinimaxSampler(seed=0)),
        objective_of(bowl, [(0, 1)] * 3),
    )
    study.optimize(objective, n_trials=6)
    dead = study.ask()
    objective_of(lambda x: (0, np.full(3, 9.0)), [(0, 1)] * 3)(dead)
    storage.record_heartbeat(dead._trial_id)
    time.sleep(2.1)
    study.optimize(objective, n_trials=30)
    failed, retried = study.trials[6:8]
    assert (failed.state, retried.params) == (TrialState.FAIL, failed.params)
    assert retried.system_attrs["constraints"][0] < 9
    assert study.best_value == pytest.approx(0.18, abs=1e-4)
