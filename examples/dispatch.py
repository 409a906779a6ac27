"""The cheapest dispatch of a 39-bus grid that survives the loss of any one line, with PYPOWER's AC power flow.

Each outage is a scenario. Most never matter, so the search simulates only a few of them at most points.
"""

import argparse

import numpy as np
from pypower.api import case39, ppoption, runpf, totcost
from pypower.idx_brch import BR_STATUS, F_BUS, PF, PT, QF, QT, RATE_A, T_BUS
from pypower.idx_bus import BUS_I, BUS_TYPE, PD, QD, REF
from pypower.idx_gen import GEN_BUS, PG, PMAX, PMIN
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from zo_plugins import Scenarios, minimize

LOAD, EMERGENCY = 0.85, 1.3  # of the case's demand; and of a line's rating, after an outage
GRID = case39()
GRID["bus"][:, [PD, QD]] *= LOAD
ENDS = GRID["branch"][:, [F_BUS, T_BUS]].astype(int)
LINES = [f"{start}-{end}" for start, end in ENDS]
BALANCING = GRID["gen"][:, GEN_BUS] == GRID["bus"][GRID["bus"][:, BUS_TYPE] == REF, BUS_I]  # it makes up the rest
PLANTS = {f"MW at bus {row[GEN_BUS]:.0f}": row for row in GRID["gen"][~BALANCING]}


def leaves_one_grid(line):
    others, size = np.delete(ENDS, line, axis=0) - 1, len(GRID["bus"])
    return connected_components(coo_array((np.ones(len(others)), others.T), (size, size)), directed=False)[0] == 1


def power_flow(outputs, lost=None):
    """Return the plants' outputs, and each line's load as a share of its rating."""
    case = GRID | {"gen": GRID["gen"].copy(), "branch": GRID["branch"].copy()}
    case["gen"][~BALANCING, PG] = [outputs[name] for name in PLANTS]
    if lost is not None:
        case["branch"][lost, BR_STATUS] = 0
    solved, converged = runpf(case, ppoption(VERBOSE=0, OUT_ALL=0, PF_TOL=1e-11))
    if not converged:
        raise ArithmeticError("the power flow diverged")
    lines = solved["branch"]
    carried = np.maximum(np.hypot(lines[:, PF], lines[:, QF]), np.hypot(lines[:, PT], lines[:, QT]))
    return solved["gen"][:, PG], carried / lines[:, RATE_A]


def intact(outputs):
    made, loads = power_flow(outputs)
    balancing = made[BALANCING][0] / GRID["gen"][BALANCING, PMAX][0]
    limits = {f"load on {name}": load - 1 for name, load in zip(LINES, loads, strict=True)}
    return totcost(GRID["gencost"], made).sum(), limits | {"balancing plant": [balancing - 1, -balancing]}


def after_outage(outputs, line):
    return {f"load on {name}": load - EMERGENCY for name, load in zip(LINES, power_flow(outputs, line)[1], strict=True)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--simulations", type=int, help="the most power flows with an outage")
    outages = {f"without {name}": line for line, name in enumerate(LINES) if leaves_one_grid(line)}
    result = minimize(
        intact,
        {name: LOAD * row[PG] for name, row in PLANTS.items()},
        bounds={name: (row[PMIN], row[PMAX]) for name, row in PLANTS.items()},
        constraints=Scenarios(after_outage, outages),
        max_simulations=parser.parse_args().simulations,
        catch=ArithmeticError,
        tol=1e-4,
        seed=0,
    )
    print(result)
    print(f"All {len(outages)} outages at every point would have taken {len(outages) * result.nfev:,} simulations.")
