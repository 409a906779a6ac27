"""Tune a PI controller through Nevergrad, so that it stays robust on 25 plants at 120 frequencies."""

import nevergrad as ng
import numpy as np

import zo_nevergrad

GAIN, DELAY = np.meshgrid(np.linspace(0.7, 1.3, 5), np.linspace(0.2, 0.6, 5), indexing="ij")
S = 1j * np.geomspace(0.01, 30, 120)
PLANTS = GAIN[..., None] * np.exp(-DELAY[..., None] * S) / ((3 * S + 1) * (S + 1))


def limits(kp, ki):
    """Indices are [gain, delay, frequency]."""
    loop = PLANTS * (kp + ki / S)
    # The phase of 1 + loop starts near -90 degrees. It must not wind around 0, or the loop is unstable.
    winding = np.abs(np.unwrap(np.angle(1 + loop))[..., -1]) / np.pi
    return {
        "sensitivity": 1 / np.abs(1 + loop) - 1.6,
        "overshoot": np.abs(loop / (1 + loop)) - 1.2,
        "stable": winding - 1,
    }


gains = ng.p.Dict(kp=ng.p.Log(lower=0.01, upper=10), ki=ng.p.Log(lower=0.001, upper=3))
optimizer = zo_nevergrad.ZOMinimax(gains, budget=120)
for _ in range(optimizer.budget):
    candidate = optimizer.ask()
    # The error integrated after a load step is 1 / ki.
    optimizer.tell(candidate, 1 / candidate.value["ki"], limits(**candidate.value))
print(optimizer.result())
