"""The smallest sphere around a million points: one constraint for each, and only a few passes over them.

usage: million.py [--backend torch | torch:cuda | cupy]
"""

import argparse

import numpy as np
from array_api_compat import array_namespace, device

from zo_plugins import IndexedConstraints, minimize

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--backend", default="numpy")
backend = parser.parse_args().backend
POINTS = np.random.default_rng(0).normal(size=(10**6, 5))
uploaded = {}


def outside(x, idx):
    """`x` (one line for each point) and `idx` are arrays of the backend, so this code runs on any."""
    if "points" not in uploaded:
        uploaded["points"] = array_namespace(x).asarray(POINTS, device=device(x))
    return ((uploaded["points"][idx] - x[:, None, :-1]) ** 2).sum(axis=2) ** 0.5 - x[:, -1:]


constraints = IndexedConstraints(outside, len(POINTS))
print(minimize(lambda x: x[:, -1], np.ones(6), constraints=constraints, vectorized=True, backend=backend))
