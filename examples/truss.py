"""Size the 72-bar truss through each front end, with no settings.

usage: truss.py [minimize] [optuna] [nevergrad]
"""

import sys

import numpy as np

import zo_plugins
from tower import AREA_RANGE, GROUPS, LIGHTEST, analyse

BUDGET = 500
MIDDLE = np.full(GROUPS, np.mean(AREA_RANGE))


def with_minimize():
    return zo_plugins.minimize(analyse, MIDDLE, bounds=[AREA_RANGE] * GROUPS, max_evals=BUDGET)


def with_optuna():
    import optuna

    def objective(trial):
        weight, limits = analyse([trial.suggest_float(f"area{i:02}", *AREA_RANGE) for i in range(GROUPS)])
        zo_plugins.set_constraints(trial, limits)
        return weight

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(sampler=zo_plugins.ZOMinimaxSampler())
    study.optimize(objective, n_trials=BUDGET)
    return zo_plugins.study_result(study)


def with_nevergrad():
    import zo_nevergrad  # registers the optimizer  # isort: skip
    import nevergrad as ng

    areas = ng.p.Array(init=MIDDLE, lower=AREA_RANGE[0], upper=AREA_RANGE[1])
    optimizer = zo_nevergrad.ZOMinimax(areas, budget=BUDGET)
    for _ in range(BUDGET):
        candidate = optimizer.ask()
        optimizer.tell(candidate, *analyse(candidate.value))
    return optimizer.result()


def head_of(log, count=4):
    """The first evaluations, without their variables."""
    lines = [
        f"The log has {len(log['number'])} evaluations. It begins:",
        "  number  weight, lb  feasible  tightest limit",
    ]
    columns = (log[name][:count] for name in ("number", "value", "feasible", "worst_constraint"))
    return "\n".join(
        lines + [f"  {n:6}  {lb:10.2f}  {ok!s:8}  {name}" for n, lb, ok, name in zip(*columns, strict=True)]
    )


FRONT_ENDS = {"minimize": with_minimize, "optuna": with_optuna, "nevergrad": with_nevergrad}

if __name__ == "__main__":
    for name in sys.argv[1:] or FRONT_ENDS:
        if name not in FRONT_ENDS:
            sys.exit(__doc__)
        result = FRONT_ENDS[name]()
        weight, limits = analyse(result.x)
        worst = max(values.max() for values in limits.values())
        print(f"--- {name}: {weight:.2f} lb (published: {LIGHTEST}), largest limit {worst:.1e}\n{result}\n")
        print(head_of(result.evaluations()), end="\n\n")
        if worst > 0 or weight > 1.001 * LIGHTEST:
            sys.exit("That is not the optimum.")
