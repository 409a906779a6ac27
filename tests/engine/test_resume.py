"""A run that is stored and restored again and again evaluates the same points as one that never is, in every phase."""

import contextlib
import json

import numpy as np
import optuna
import pytest

from fixtures.make import sampler_for
from phases import PHASES, drive
from support import Recorded, checkpoint_data, records
from zo_plugins import Solver, study_result

# Evaluations, and a record whose presence shows that the run has reached the phase.
RUNS = {
    "smooth": (60, "SecantPoint"),
    "noise": (160, "NoiseEstimate"),
    "rounding": (100, "NoiseEstimate"),
    "kinks": (130, "Cut"),
    "walls": (260, "BoundaryES"),
    "failures": (160, "BoundaryES"),
    "lattice": (100, "SecantPoint"),
    "surrogate": (70, "SurrogateSearch"),
    "restarts": (160, "SeparableQuadratic"),
    "scales": (60, "SecantPoint"),
    "blocks": (50, "BatchResults"),
    "dszog": (130, "AugmentedLagrangian"),
    "adszog": (130, "AugmentedLagrangian"),
}
STRIDE = 7  # shares no factor with the length of a round, so that the restore points fall in all its parts


def without_times(state):
    return state | {"log": [stored["record"] | {"seconds": None} for stored in state["log"]]}


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNS)
def test_a_state_dict(name):
    phase, (count, mark) = PHASES[name], RUNS[name]
    solver, points, reached = phase.solver(), [], False
    for _ in range(count // STRIDE):
        points += drive(solver, STRIDE, phase.evaluate).tolist()
        state = json.loads(json.dumps(solver.state_dict(), allow_nan=False))
        solver, reached = Solver.from_state_dict(state), reached or bool(records(state, mark))
    unbroken = phase.solver()
    assert points == drive(unbroken, len(points), phase.evaluate).tolist()
    assert without_times(solver.state_dict()) == without_times(unbroken.state_dict())
    assert reached


@pytest.mark.slow
def test_a_state_dict_on_a_lattice_that_is_being_used_up():
    def evaluate(x):
        return np.sum((x - 2.4) ** 2), [x.sum() - 4]

    unbroken, solver = (Solver([0, 0], bounds=[(0, 3)] * 2, integrality=True, seed=0) for _ in range(2))
    for _ in range(30):
        solver = Solver.from_state_dict(solver.state_dict())
        assert np.array_equal(drive(solver, 1, evaluate), drive(unbroken, 1, evaluate))
    assert solver.result().nit == unbroken.result().nit


@pytest.mark.parametrize("name", ["smooth", "noise", "lattice"])
def test_a_state_dict_while_workers_are_out(name):
    phase, paths = PHASES[name], []
    for restoring in (False, True):
        solver, rng, waiting, path = phase.solver(), np.random.default_rng(0), [], []
        for count in range(140):
            waiting.append(solver.ask())
            if len(waiting) == 8:
                path.append(waiting.pop(rng.integers(8)))
                solver.tell(path[-1], *phase.evaluate(path[-1]))
            if restoring and count % STRIDE == 0:
                solver = Solver.from_state_dict(solver.state_dict())
        paths.append(path)
    assert np.array_equal(*paths)


@pytest.mark.parametrize(("name", "mark"), [("working-set", "GeneratedSet"), ("bulk-weights", "SampledWorkingSet")])
def test_a_checkpoint_with_indexed_constraints(name, mark, tmp_path):
    phase, path = PHASES[name], tmp_path / "run"
    unbroken, resumed = Recorded(phase.evaluate), Recorded(phase.evaluate)
    expected = phase.minimize(unbroken, max_evals=60, restarts=True)

    def interrupted(x):
        if len(resumed.points) == stop:
            raise KeyboardInterrupt
        return resumed(x)

    for stop in range(1, 60, 3):  # noqa: B007
        with contextlib.suppress(KeyboardInterrupt):
            phase.minimize(interrupted, max_evals=60, restarts=True, checkpoint=path)
    assert records(checkpoint_data(path), mark)
    found = phase.minimize(resumed, max_evals=60, restarts=True, checkpoint=path)
    assert resumed.in_order_of_first_visit == unbroken.in_order_of_first_visit
    assert str(found) == str(expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["noise", "kinks", "walls", "lattice", "surrogate", "working-set"])
def test_a_study(name):
    phase, studies = PHASES[name], []
    for legs, trials in ((1, 230 if name == "walls" else 115), (10 if name == "walls" else 5, 23)):
        studies.append(optuna.create_study())
        for _ in range(legs):
            studies[-1].sampler = sampler_for(phase)
            studies[-1].optimize(phase.objective, n_trials=trials)
    unbroken, resumed = studies
    assert [trial.params for trial in resumed.trials] == [trial.params for trial in unbroken.trials]
    assert study_result(resumed).trial == study_result(unbroken).trial
