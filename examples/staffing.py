"""Staff a help desk on SimPy, so that 9 days in 10 meet their service level. usage: staffing.py [REPLICATIONS]"""

import sys

import numpy as np
import simpy

from zo_plugins import Catalogue, Replications, minimize

SHIFTS = {"morning": (9.0, 1.0), "noon": (16.0, 1.0), "evening": (6.0, 1.4)}  # calls an hour, and an agent's wage
HOURS, CALL, PATIENCE = 3, 0.25, 0.1  # of a shift, of a mean call, and that a caller should wait at most
MOST_LATE = 0.15  # the share of a day's callers who may wait longer


def caller(env, agents, arrival, length, waits):
    yield env.timeout(arrival)
    with agents.request() as request:
        yield request
        waits.append(env.now - arrival)
        yield env.timeout(length)


def day(staff, rng):
    """One replication. Every draw comes from `rng`, and does not depend on the staff, so that days compare."""
    env, busyness, waits = simpy.Environment(), rng.gamma(40, 1 / 40), []
    for shift, (rate, _) in SHIFTS.items():
        agents, calls = simpy.Resource(env, staff[shift]), rng.poisson(rate * HOURS * busyness)
        for arrival, length in zip(rng.uniform(0, HOURS, calls), rng.exponential(CALL, calls), strict=True):
            env.process(caller(env, agents, arrival, length, waits))
    env.run()
    return {"late callers": np.mean(np.array(waits) > PATIENCE) - MOST_LATE}


def wages(staff):
    return HOURS * sum(wage * staff[shift] for shift, (_, wage) in SHIFTS.items())


if __name__ == "__main__":
    result = minimize(
        wages,
        dict.fromkeys(SHIFTS, 9),
        bounds=dict.fromkeys(SHIFTS, Catalogue(range(1, 13))),
        constraints=Replications(day, may_fail={"late callers": 0.1}),
        max_simulations=int(sys.argv[1]) if len(sys.argv) > 1 else 10_000,
        seed=0,
    )
    print(result)
