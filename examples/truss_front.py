"""The 72-bar truss's weight against its sway, under all 288 stress limits. usage: truss_front.py [PICTURE.png]"""

import sys

import numpy as np

from tower import AREA_RANGE, GROUPS, LIGHTEST, MAX_SWAY, weight_and_sway
from zo_plugins import pareto_front

start = np.full(GROUPS, np.mean(AREA_RANGE))
result = pareto_front(weight_and_sway, start, bounds=[AREA_RANGE] * GROUPS, max_evals=300, seed=0)
result.objective_names = ["weight", "sway"]
print(result)

table = result.table()
weight = np.interp(-MAX_SWAY, -table["sway"], table["weight"])
print(f"At a sway of {MAX_SWAY} in, the front gives {weight:.0f} lb. The published optimum is {LIGHTEST} lb.")

if len(sys.argv) > 1:
    from zo_plugins.plots import plot_front

    plot_front(result).savefig(sys.argv[1])
