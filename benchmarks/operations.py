"""What one ADSZOG step asks of a device: torch's operations, uploads and waits, counted on the CPU. It needs torch."""

from collections import Counter

import numpy as np
import torch
from scipy.optimize import LinearConstraint
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from zo_plugins import IndexedConstraints, minimize
from zo_plugins._backend import load_backend

D, Q, M = 8, 10, 2000
NORMALS = torch.tensor(np.random.default_rng(0).normal(size=(M, D)) / 3)
UPLOADS, WAITS = {"lift_fresh"}, {"nonzero", "_local_scalar_dense", "masked_select", "_unique2", "equal"}


class Counting(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.counts[function.overloadpacket.__name__, function.is_view] += 1
        return function(*args, **(kwargs or {}))


def uncounted(function):
    def call(*arguments):
        with _disable_current_modes():
            return function(*arguments)

    return call


WHOLE = uncounted(lambda x: x @ NORMALS.T - 1)
INDEXED = IndexedConstraints(uncounted(lambda x, idx: x @ NORMALS[idx].T - 1), M)
CASES = {
    "whole vector": (WHOLE, {}),
    "indexed": (INDEXED, {}),
    "two indexed families": ([INDEXED, INDEXED], {}),
    "LinearConstraint": (LinearConstraint(NORMALS.numpy(), ub=1), {}),
    "whole vector, with beta": (WHOLE, {"beta": 5.0}),
    "indexed, with beta": (INDEXED, {"beta": 5.0}),
}


def in_a_step(constraints, options):
    """The counts by operation, as the mean over 15 steps within one window. The user's functions are left out."""
    objective, found = uncounted(lambda x: ((x - 0.5) ** 2).sum(1)), []
    for steps in (23, 38):
        with Counting() as mode:
            minimize(
                objective, np.zeros(D), constraints=constraints, bounds=[(-2, 2)] * D, method="adszog", seed=0,
                options=options | {"q": Q}, backend=load_backend("torch"), vectorized=True, max_evals=(Q + 1) * steps,
            )  # fmt: skip
        found.append(mode.counts)
    return {key: count / 15 for key, count in (found[1] - found[0]).items()}


def totals(counts):
    """All operations; those that compute, and are no views; uploads; and waits."""
    named = (sum(count for (name, _), count in counts.items() if name in kind) for kind in (UPLOADS, WAITS))
    return sum(counts.values()), sum(count for (_, view), count in counts.items() if not view), *named


if __name__ == "__main__":
    for title, case in CASES.items():
        print(
            "{}: {:.0f} operations, {:.0f} without views, {:.0f} uploads, {:.0f} waits".format(
                title, *totals(in_a_step(*case))
            )
        )
