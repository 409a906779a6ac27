"""A call that was written for one of SciPy's methods runs with only `method` changed, and gives its answer."""

import warnings

import numpy as np
import pytest
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint, OptimizeWarning, minimize, rosen

from zo_plugins import scipy_method

DISC = {"type": "ineq", "fun": lambda x: 1 - x @ x}


def bowl(x, *centre):
    return np.sum((x - (centre or 2)) ** 2)


CALLS = [
    ("SLSQP", {"options": {"ftol": 1e-9, "eps": 1e-8, "iprint": 0, "disp": True, "finite_diff_rel_step": None}}),
    (
        "SLSQP",
        {"constraints": (DISC | {"jac": lambda x: -2 * x, "type": "INEQ"},), "tol": 0, "options": {"maxiter": 50.0}},
    ),
    ("SLSQP", {"constraints": (each for each in [DISC]), "args": (1, 3), "jac": "3-point"}),
    ("SLSQP", {"constraints": np.array([DISC]), "bounds": np.array([[0, 0.5], [0, 2]])}),
    ("SLSQP", {"constraints": {"a": DISC}.values(), "bounds": [(None, 0.5)]}),
    ("SLSQP", {"constraints": {"type": "eq", "fun": lambda x, k: x.sum() - k, "args": [1]}, "bounds": Bounds(0, 3)}),
    ("SLSQP", {"fun": lambda x: (bowl(x), 2 * (x - 2)), "jac": True, "constraints": ()}),
    ("SLSQP", {"fun": lambda x: np.array([bowl(x)]), "bounds": ((0, np.array([0.5])), (0, 1))}),
    ("COBYLA", {"options": {"rhobeg": 0.5, "catol": 1e-8, "tol": 1e-8, "maxiter": 500, "disp": 0}}),
    ("COBYLA", {"constraints": [LinearConstraint([1, 1], ub=1), NonlinearConstraint(lambda x: x @ x, 0, 4)]}),
    ("COBYQA", {"options": {"maxfev": 500, "feasibility_tol": 1e-9, "initial_tr_radius": 0.5, "scale": False}}),
    ("COBYQA", {"options": {"final_tr_radius": 1e-8, "f_target": -np.inf}, "bounds": Bounds([0, 0], [0.6, 0.3], True)}),
]


@pytest.mark.parametrize(("method", "call"), CALLS)
def test_the_same_answer(method, call):
    call = {"fun": bowl, "x0": [0.1, 0.2], "constraints": DISC} | call
    once = list(call["constraints"]) if hasattr(call["constraints"], "__next__") else None
    with warnings.catch_warnings(action="ignore"):
        theirs, ours = (
            minimize(method=m, **call | ({"constraints": iter(once)} if once else {})) for m in (method, scipy_method)
        )
    assert (ours.success, ours.fun) == (True, pytest.approx(theirs.fun, abs=1e-4))


def run(**options):
    return minimize(bowl, [0.1, 0.2], method=scipy_method, constraints=DISC, options=options)


def test_an_option_without_a_meaning_gets_scipys_warning():
    with pytest.warns(OptimizeWarning, match="Unknown solver options: rhobeg, eps"):
        run(rhobeg=1, eps=1e-8, ftol=1e-6)


def test_limits(capsys):
    assert (run(maxiter=0).x.tolist(), run(maxiter=0).status.name, run(maxfev=5).nfev) == ([0.1, 0.2], "BUDGET", 5)
    assert run(maxfev=np.inf, maxiter=np.inf, verbose=1).success
    assert "Converged" in capsys.readouterr().out
    reached = run(f_target=4.0)
    assert (reached.success, reached.fun <= 4, reached.nfev < run().nfev) == (True, True, True)


def test_ftol_is_absolute():
    found = minimize(lambda x: 1e6 + rosen(x), [-1.2, 1], method=scipy_method, options={"ftol": 1e-6, "seed": 0})
    assert found.x == pytest.approx([1, 1], abs=0.02)
