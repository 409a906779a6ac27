"""Size the filter of circuit.py so that it meets its mask at 128 corners, with one run of ngspice for each corner.

At a corner, each stage's resistors and its capacitors are 0.5% high or low, and the amplifiers are fast or slow.
"""

import argparse
import shutil
import subprocess
import sys
from itertools import product

import numpy as np

from circuit import PARTS, SALLEN_KEY, STAGES, START, noise_budget
from zo_plugins import LogRange, Scenarios, minimize

TOLERANCE, BANDWIDTHS = 0.005, {"slow": 2e6, "fast": 4e6}
CORNERS = {
    f"R{''.join(signs[:3])} C{''.join(signs[3:])} {speed}": (signs, bandwidth)
    for signs in product("+-", repeat=6)
    for speed, bandwidth in BANDWIDTHS.items()
}


def capacitance(parts):
    return 1e9 * sum(value for name, value in parts.items() if ".c" in name)  # in nF


def simulate(parts, corner):
    (signs, bandwidth), lines = corner, ["low pass", SALLEN_KEY, "vin n0 0 dc 0 ac 1"]
    for k in STAGES:
        factors = {kind: 1 + float(f"{sign}{TOLERANCE}") for kind, sign in zip("rc", signs[k - 1 :: 3], strict=True)}
        values = " ".join(f"{part}={parts[f'stage{k}.{part}'] * factors[part[0]]:.17g}" for part in PARTS)
        lines.append(f"x{k} n{k - 1} n{k} stage {values} bandwidth={bandwidth}")
    control = [".control", "set nobreak numdgt=15", "ac dec 30 1k 100k", "print db(n3)", "quit", ".endc", ".end", ""]
    netlist = "\n".join(lines + control)
    done = subprocess.run(["ngspice", "-b"], input=netlist, capture_output=True, text=True, check=True, timeout=30)
    gain = np.array([line.split()[2] for line in done.stdout.splitlines() if line[:1].isdigit()], float)
    return {"ripple": gain[:39] - 1, "droop": -1 - gain[:31], "stop": gain[39:] + 42}  # 10 kHz is point 30


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=2, help="simulations at once")
    parser.add_argument("--simulations", type=int, default=3000, help="the most runs of ngspice")
    arguments = parser.parse_args()
    if not shutil.which("ngspice"):
        sys.exit("This example needs ngspice: `apt-get install ngspice`, or `brew install ngspice` on macOS.")
    result = minimize(
        capacitance,
        START,
        bounds={name: LogRange(value / 3, value * 3) for name, value in START.items()},
        constraints=Scenarios(simulate, CORNERS),
        known_constraints=noise_budget,
        max_simulations=arguments.simulations,
        workers=arguments.workers,
        catch=subprocess.SubprocessError,
        tol=1e-3,
        seed=0,
    )
    print(result)
