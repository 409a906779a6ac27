import json
import tracemalloc

import numpy as np
import optuna
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phases import PHASES, bowl, drive
from support import evaluation, objective_of, records
from zo_plugins import Solver, ZOMinimaxSampler
from zo_plugins._backend import Backend
from zo_plugins._engine.archive import Archive, Capacity
from zo_plugins._methods.common.protocol import Entry, Purpose
from zo_plugins._problem.evaluation import Evaluation
from zo_plugins._storage import encode

SMALL = Capacity(latest=12, whole=5)


def filled(values, purpose=Purpose.CANDIDATE, iteration=4):
    archive = Archive()
    for i, (f, c) in enumerate(values):
        point = Evaluation.failure(np.zeros(1), i) if f is None else evaluation([i], f, [c], source_id=i)
        archive.count(point, None, blank=point.failed)
        archive.add(Entry(point, purpose, i), SMALL)
        if i % iteration == 0:
            archive.begin_iteration(SMALL, np.zeros((0, 1)))
    return archive


@given(
    values=st.lists(st.tuples(st.none() | st.floats(-9, 9), st.floats(-1, 1)), min_size=1, max_size=90),
    iteration=st.integers(1, 50),
)
def test_it_is_bounded_and_keeps_the_counts_the_latest_and_the_best(values, iteration):
    archive = filled(values, iteration=iteration)
    archive.begin_iteration(SMALL, np.zeros((0, 1)))
    ids, ranks = [e.point.source_id for e in archive.entries], [(max(c, 0), f) for f, c in values if f is not None]
    assert (archive.counts.nfev, archive.counts.nfail) == (len(values), len(values) - len(ranks))
    assert ids == sorted(ids)
    assert ids[-12:] == list(range(len(values)))[-12:]
    assert len(ids) <= 16
    assert sum(entry.point.outputs is not None for entry in archive.entries) <= 5
    if ranks:
        assert archive.best.rank == min(ranks) == min(entry.point.rank for entry in archive.entries)


def test_old_probes_make_room_however_good():
    archive = filled([(float(i), -1.0) for i in range(41)], Purpose.PROBE)
    assert min(entry.point.f for entry in archive.entries[2:]) > 20  # the first are kept for the test of noise
    assert archive.best.f == 0


def test_what_a_method_sees_changes_only_when_an_iteration_begins():
    archive = filled([(1.0, 0.0)])
    seen = archive.entries
    for i in range(50):
        archive.add(Entry(evaluation([i], -1.0 * i, [0.0]), Purpose.EXTERNAL, i), SMALL)
    assert archive.entries is seen
    assert len(seen) == 1
    news = archive.begin_iteration(SMALL, np.zeros((0, 1)))
    assert (news.best.f, news.best_unsolicited.f, news.arrivals) == (-49, -49, 12)
    assert archive.begin_iteration(SMALL, np.zeros((0, 1))).best_unsolicited is None


def test_a_point_that_was_not_checked_in_full_is_never_the_incumbent():
    archive = filled([(5.0, 1.0)])
    archive.add(Entry(evaluation([0], 0.0, [-1.0], fully_checked=False), Purpose.CANDIDATE, 0), SMALL)
    assert (archive.best.f, archive.best_unchecked.f, archive.leader.f) == (5, 0, 5)


def test_every_evaluation_goes_in_with_its_purpose():
    solver = PHASES["smooth"].solver()
    points = drive(solver, 3)
    solver.tell([0.3] * 3, *bowl(np.full(3, 0.3)))
    solver.tell([0.4] * 3, None)
    entries = records(solver.state_dict()["state"]["archive"], "entry")
    assert [entry["purpose"] for entry in entries] == ["candidate", "candidate", "probe", "unsolicited", "unsolicited"]
    archive = solver._session.saved().archive
    stored = [entry.point for entry in archive.entries + archive.arrivals]
    assert np.array_equal([point.x for point in stored[:3]], points)
    assert [point.failed for point in stored] == [False] * 4 + [True]


def test_memory_does_not_grow_with_evaluations_times_m():
    solver, rows, held = Solver([0.0, 0.0], seed=0), np.zeros(200_000) - 1, []
    tracemalloc.start()
    for count in (20, 200):
        for i in range(count):  # nobody asks, so no iteration ever begins
            solver.tell([i, count], float(i), rows)
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[1] - held[0] < rows.nbytes


def archive_of(study):
    log = study.sampler._attach(study).log
    return encode(log.current().session.saved().archive, Backend())


@pytest.mark.parametrize("m", [3, 2000])
def test_a_study_rebuilds_the_archive_from_its_trials(m):
    def evaluate(x):
        f, c = bowl(x)
        return np.nan if x[0] > 0.9 else f + np.sin(9 * x).sum(), np.resize(c, m)

    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=0))
    study.optimize(objective_of(evaluate, [(0, 1)] * 3), n_trials=10)
    study.sampler = ZOMinimaxSampler(seed=0)
    study.optimize(objective_of(evaluate, [(0, 1)] * 3), n_trials=340)
    live = archive_of(study)
    study.sampler = ZOMinimaxSampler()
    assert archive_of(study) == live
    assert 192 < len(records(live, "entry")) < 340
    snapshots = [trial.system_attrs["zo:snapshot"] for trial in study.trials if "zo:snapshot" in trial.system_attrs]
    assert len(snapshots) > 3
    assert '\\"entry\\"' not in json.dumps(snapshots)


@pytest.mark.slow
def test_a_worker_that_meets_anothers_snapshot_rereads_only_what_it_lacks(monkeypatch):
    storage, objective = optuna.storages.InMemoryStorage(), PHASES["restarts"].objective
    writer, follower = (
        optuna.create_study(study_name="s", storage=storage, sampler=ZOMinimaxSampler(seed=0), load_if_exists=True)
        for _ in range(2)
    )
    writer.optimize(objective, n_trials=300)
    archive_of(follower)
    writer.optimize(objective, n_trials=80)
    reads, get_trial = [], storage.get_trial
    monkeypatch.setattr(storage, "get_trial", lambda trial_id: reads.append(trial_id) or get_trial(trial_id))
    followed = archive_of(follower)
    assert any("zo:snapshot" in trial.system_attrs for trial in writer.trials[300:])
    assert len(set(reads)) < 100
    assert followed == archive_of(writer)
