"""The command line that the benchmarks share: run every section, or the ones that are named."""

import os
import sys
import time

for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(variable, "1")  # before NumPy loads: times are then those of one core

WORKERS = int(os.environ.get("WORKERS", 2))  # processes, where a benchmark runs several


def main(*sections):
    by_name = {section.__name__: section for section in sections}
    names = sys.argv[1:] or list(by_name)
    if unknown := set(names) - set(by_name):
        sys.exit(f"Unknown section {unknown}: choose from {', '.join(by_name)}.")
    for name in names:
        print(f"## {name}: {by_name[name].__doc__.splitlines()[0]}", flush=True)
        by_name[name]()


def timed(function, *arguments, **keywords):
    began = time.perf_counter()
    value = function(*arguments, **keywords)
    return value, time.perf_counter() - began


class Metered:
    """A problem's function that records its own time, and the first evaluation that met the target."""

    def __init__(self, problem):
        self.problem, self.calls, self.seconds, self.reached = problem, 0, 0.0, None

    def __call__(self, x):
        (f, c), seconds = timed(self.problem.evaluate, x)
        self.calls, self.seconds = self.calls + 1, self.seconds + seconds
        if self.reached is None and self.problem.meets(f, c):
            self.reached = self.calls
        return f, c
