"""Size a sixth-order low-pass filter from standard parts, with ngspice as a subprocess, over three corners.

It seeks the least capacitance that keeps the pass band within 0.5 dB up to 10 kHz, and is 45 dB down from 20 kHz on.
"""

import argparse
import shutil
import subprocess
import sys

import numpy as np

from zo_plugins import Catalogue, minimize

E24 = [10, 11, 12, 13, 15, 16, 18, 20, 22, 24, 27, 30, 33, 36, 39, 43, 47, 51, 56, 62, 68, 75, 82, 91]
CAPACITORS = Catalogue([float(f"{digits}e{power}") for power in (-11, -10, -9) for digits in E24] + [1e-7])
RESISTORS = Catalogue([round(100 * 10 ** (k / 96)) * scale for scale in (10, 100) for k in range(96)] + [100_000])
CORNERS = [(1.0, 3e6), (1.02, 2e6), (0.98, 4e6)]  # the capacitors' drift, and the amplifiers' bandwidth in Hz
STAGES, PARTS = (1, 2, 3), ("r1", "r2", "c1", "c2")

BUTTERWORTH = [(1e4, 1e4, 1.6e-9, 1.5e-9), (1e4, 1e4, 2.2e-9, 1.1e-9), (1e4, 1e4, 6.2e-9, 3.9e-10)]
START = {f"stage{k}.{part}": value for k in STAGES for part, value in zip(PARTS, BUTTERWORTH[k - 1], strict=True)}
BOUNDS = {name: RESISTORS if ".r" in name else CAPACITORS for name in START}

SALLEN_KEY = """.subckt stage in out r1=1 r2=1 c1=1 c2=1 drift=1 bandwidth=1
r1 in middle {r1}
r2 middle plus {r2}
c1 middle out {c1*drift}
c2 plus 0 {c2*drift+5p}
gin 0 pole plus out 1
rpole pole 0 1e5
cpole pole 0 {1/(6.283185307179586*bandwidth)}
eout drive 0 pole 0 1
rout drive out 50
.ends"""


def netlist(parts):
    lines = ["low pass", SALLEN_KEY, "vin in 0 dc 0 ac 1"]
    for corner, (drift, bandwidth) in enumerate(CORNERS):
        for k in STAGES:
            values = " ".join(f"{part}={parts[f'stage{k}.{part}']:.17g}" for part in PARTS)
            source = f"n{corner}_{k - 1}" if k > 1 else "in"
            lines.append(f"x{corner}_{k} {source} n{corner}_{k} stage {values} drift={drift} bandwidth={bandwidth}")
    probes = "db(n0_3) db(n1_3) db(n2_3) db(n0_1) db(n0_2)"
    control = ["set width=200 nobreak", "ac dec 60 1k 100k", f"print {probes}", "quit"]
    return "\n".join([*lines, ".control", *control, ".endc", ".end", ""])


def simulate(parts):
    done = subprocess.run(
        ["ngspice", "-b"], input=netlist(parts), capture_output=True, text=True, check=True, timeout=30
    )
    table = np.array([line.split()[2:] for line in done.stdout.splitlines() if line[:1].isdigit()], float).T
    out, inner = table[:3], table[3:]
    limits = {"ripple": out[:, :78] - 0.5, "droop": -0.5 - out[:, :61], "stop": out[:, 78:] + 45, "inner": inner - 3}
    return sum(value for name, value in parts.items() if ".c" in name), limits


def noise_budget(parts):
    """Known in advance, so no simulation is spent on a design that breaks it."""
    return {"resistance": sum(value for name, value in parts.items() if ".r" in name) - 90e3}


def size(workers=1, runs=1500, start=START):
    return minimize(
        simulate,
        start,
        bounds=BOUNDS,
        known_constraints=noise_budget,
        workers=workers,
        catch=subprocess.SubprocessError,  # a crash or a hang is one failed evaluation
        max_evals=runs,
        seed=0,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=2, help="simulations at once")
    parser.add_argument("--runs", type=int, default=1500, help="the most simulations")
    arguments = parser.parse_args()
    if not shutil.which("ngspice"):
        sys.exit("This example needs ngspice: `apt-get install ngspice`, or `brew install ngspice` on macOS.")
    print(size(arguments.workers, arguments.runs))
