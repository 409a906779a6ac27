"""`run_simulations`: the scenarios or replications of one trial."""

from dataclasses import replace
from typing import Any

import numpy as np
import optuna
from optuna.trial import FixedTrial, FrozenTrial

from zo_plugins._backend import Floats
from zo_plugins._problem.scenarios import Simulator, case_of, case_sets, failure, read_scenarios, simulate
from zo_plugins._problem.simulations import Digest, title_of
from zo_plugins._session import Inspection, Sampling, plan_for_all
from zo_plugins._storage import encode

from ._constraints import HOST, SIMULATIONS, constraints_of, largest_of, running_samplers
from ._sampler import signs_of
from ._storage import PREFIX, StudyStore


def run_simulations(trial: optuna.Trial, scenarios: Simulator, x: Any) -> Any:
    """Run `simulate` for the scenarios or replications that the sampler wants, and record their limits in the trial.

    `x` may be any object, such as a fitted model. A trial counts as feasible only if all the scenarios have run, or if
    it has passed a test on fresh replications. Under another sampler, every trial is checked so.

    Returns:
        If `simulate` returns `(f, limits)`, the worst or the mean f. Otherwise None.
    """
    if not isinstance(scenarios, Simulator):
        raise TypeError(f"run_simulations needs Scenarios or Replications, not {type(scenarios).__name__}.")
    (cases,) = case_sets(read_scenarios(scenarios, "scenarios", to_call=True))
    if isinstance(trial, FixedTrial | FrozenTrial):  # the objective is being run outside a study
        _run(inspection := plan_for_all(cases, 0, trial.number), scenarios, x, 1.0)
        return _objectives(inspection.digest(), 1.0)
    store, signs = StudyStore(trial.study), signs_of(trial.study)
    sampler, stored = running_samplers.get(store.address), store.reread(trial)
    earlier = constraints_of(stored)
    family = len(earlier.simulations.digests)
    planned = None if sampler is None else sampler.plan(stored, family, cases)
    inspection = planned or plan_for_all(cases, family, trial.number)
    if isinstance(inspection, Inspection):
        inspection.thorough &= not max(largest_of(earlier.parts), earlier.simulations.largest) > 0
    try:
        _run(inspection, scenarios, x, signs)
        if planned is not None and sampler is not None:
            sampler.check_shapes(family, inspection.digest())
    finally:
        name = f"{SIMULATIONS}{family}"
        slot = 1 - stored.system_attrs.get(PREFIX + name, {}).get("slot", 1)
        store.write(trial, name, encode(digest := inspection.digest(), HOST), slot=slot, compressed=True)
        found = constraints_of(store.reread(trial))
        store.write_summary(trial, max(largest_of(found.parts), found.simulated_label), named=planned is None)
    return _objectives(digest, signs)


def _run(inspection: Inspection | Sampling, scenarios: Simulator, x: Any, signs: float | Floats) -> None:
    while (scenario := inspection.next()) is not None:
        inspection.begin(scenario)
        case = case_of([scenarios], 0, scenario)
        try:
            each = simulate(scenarios.simulate, x, case, (), objective=None).simulation
        except Exception as error:
            if not isinstance(error, optuna.TrialPruned):  # the sampler must know which scenario to try first
                inspection.take(failure(case, f"it raised {type(error).__name__}").simulation)
                error.add_note(f"It was raised in {title_of(case.name)!r}.")
            raise
        inspection.take(replace(each, f=_signed(each.f, signs)))


def _signed(f: Floats, signs: float | Floats) -> Floats:
    """Negate what the study maximizes, so that the worst is the largest."""
    return f * signs if np.size(signs) == len(f) else f


def _objectives(digest: Digest, signs: float | Floats) -> Any:
    if not len(digest.f):  # a scenario that gave NaN may have hidden that there is an objective
        all_failed = digest.largest == np.inf if digest.sample else digest.count == len(digest.broken)
        return np.nan if any(each.cause for each in digest.kept) and all_failed else None
    f = _signed(digest.f, signs).tolist()
    return f if len(f) > 1 else f[0]
