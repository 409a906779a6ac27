"""Check that each backend agrees with NumPy, then time them, and print a Markdown table and a verdict.

By default it takes "cupy" and "torch:cuda", whichever work, or else "torch" on the CPU. Each backend runs in a process
of its own, which is ended when its share of the time is over.
"""

import argparse
import contextlib
import math
import multiprocessing
import os
import platform
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from zo_plugins import IndexedConstraints, minimize
from zo_plugins._backend import Backend, load_backend
from zo_plugins._kernels import estimates, simplex
from zo_plugins._kernels.shuffle import shuffled
from zo_plugins._kernels.step import DenseQP, Rows

D, WHOLE_ROWS, INDEXED_ROWS = 32, 10**6, 10**9
TABLE = 1021  # rows in each of three tables; their triples give the normals of a thousand million constraints
CHUNKS = [2**12, 2**14, 2**15, 2**16, 2**17, 2**18, 2**20]  # rows, from which NumPy gets its best
STEADY = {"beta": 2, "lam": 1, "eta_w": 0.05}  # with these, the end of a run hardly depends on its draws
NUMPY_SHARE = 0.4  # of the time


def half_spaces(backend, d):
    """Wavy half-spaces, each computed from its index, so that they need no memory."""
    rng, xp = np.random.default_rng(0), backend.xp
    tables = [backend.asarray(rng.normal(size=(d, TABLE)) / (3 * d) ** 0.5) for _ in range(3)]

    def rows(x, idx):
        a, b, c = (xp.take(x @ table, idx // TABLE**k % TABLE, axis=1) for k, table in enumerate(tables))
        return a + b + c + 0.05 * xp.sin(a - b) - 0.3

    return rows


def whole_vector(backend, d, m):
    """As many, from one matrix. They are computed in the backend's chunks, which keeps a CPU within its cache."""
    rng, xp, chunk = np.random.default_rng(0), backend.xp, backend.chunk_entries // d
    normals = rng.normal(size=(m, d)) / d**0.5
    blocks = [backend.asarray(normals[start : start + chunk].T.copy()) for start in range(0, m, chunk)]

    def values(x):
        pieces = [a + 0.05 * xp.sin(a) - 1 for a in (x @ block for block in blocks)]
        return pieces[0] if len(pieces) == 1 else xp.concat(pieces, axis=1)

    return values


def solve(backend, constraints, d, method, max_evals, options=None):
    """The nearest point to a target that the constraints cut off."""
    return minimize(
        lambda x: backend.xp.sum((x - 0.5) ** 2, axis=1), np.zeros(d), constraints=constraints, bounds=[(-2, 2)] * d,
        method=method, options=options, backend=backend, vectorized=True, seed=0, max_evals=max_evals,
    )  # fmt: skip


# Agreement


def kernel_values(backend):
    rng, on = np.random.default_rng(0), backend.asarray
    values, moves, slopes = rng.normal(size=5000), rng.normal(size=(8, 6)), rng.normal(size=(6, 5000))
    p = simplex.project(on(values / 500))
    rows = Rows(on(-np.abs(values[1:]) - 0.01), on(slopes), on(np.ones(4999)), np.ones(6))
    found = {
        "project": p,
        "project with counts": simplex.project(on(values / 500), on(rng.integers(3, size=5000))),
        "probes": estimates.probes(on(np.zeros(6)), on(moves), on(np.full(6, -0.5)), on(np.full(6, 2.0))),
        "gradient": estimates.gradient(on(values[:8]), on(moves), 0.1),
        "jacobian": estimates.jacobian(on(values), on(slopes), moves[:6]),
        "dual gradient": estimates.dual_gradient(estimates.squared_violation(on(values)), p, 2.0, 0.5),
        "normalized": estimates.normalized(on(values)),
        "shuffle": shuffled(backend.arange(10**9, 10**9 + 100), 2 * 10**9),
    }
    step = DenseQP(moves[0], np.eye(6), rows, backend).solve(-np.ones(6), np.ones(6))
    return {name: backend.host(array) for name, array in found.items()} | {
        "top": backend.top(on(values), 9)[0],
        "top with a NaN": np.sort(backend.top(on(np.where(np.arange(5000) == 77, np.nan, values)), 9)[0]),
        "step": step.s,
    }


def has_sound_draws(backend):
    """Each backend has its own, so they are held to their seed and their first two moments."""
    first, again, other = ([backend.host(a) for a in backend.draws([7, k], (100, 100), 10**4)] for k in (0, 0, 1))
    normal, uniform = first
    moments = [normal.mean(), normal.std(), uniform.mean(), uniform.std()]
    return (
        all(map(np.array_equal, first, again))
        and not any(map(np.array_equal, first, other))
        and 0 <= uniform.min() <= uniform.max() < 1
        and np.allclose(moments, [0, 1, 0.5, 12**-0.5], atol=0.04)
    )


def agrees_on(device, method, indexed):
    """The paper's methods draw other directions on another backend, so only their outcomes can be compared."""
    d, m, exact = 5, 3000, not method.endswith("dszog")
    ends, budget = [], {"proxlinear": 600, "regression": 15}.get(method, 350)
    for backend in (Backend(), device):
        constraints = IndexedConstraints(half_spaces(backend, d), m) if indexed else whole_vector(backend, d, m)
        ends.append(solve(backend, constraints, d, method, budget, None if exact else STEADY).x_last)
    if exact:
        # A device scans in other chunks, so the regression search may model other indexed constraints.
        return np.allclose(*ends, atol=0.2 if indexed and method == "regression" else 1e-3)
    x = np.array(ends)
    values = half_spaces(Backend(), d)(x, np.arange(m)) if indexed else whole_vector(Backend(), d, m)(x)
    shares_left, violations = np.mean((x / 0.5 - 1) ** 2, axis=1), np.maximum(values.max(axis=1), 0)
    return np.ptp(shares_left) < 0.06 and np.ptp(violations) < 0.2


def repeats(device):
    """A long vector, since a GPU adds up a short one in a fixed order anyway."""
    values = device.asarray(np.random.default_rng(0).random(200_000) / 10**5)
    projections = [device.host(simplex.project(values)) for _ in range(3)]
    limits = IndexedConstraints(half_spaces(device, 5), 3000)
    ends = [solve(device, [limits, limits], 5, "adszog", 120, STEADY).x_last for _ in range(2)]
    return np.array_equal(*ends) and all(np.array_equal(projections[0], each) for each in projections)


def works_in_threads(device):
    floor = device.asarray([1.0])
    result = minimize(lambda x: (x[0], floor - float(x[0])), [2.0], backend=device, workers=2, seed=0)
    return result.feasible and abs(result.fun - 1) < 1e-4


def disagreements(device):
    """The names of the kernels and methods on which `device` differs from NumPy."""
    expected, found = kernel_values(Backend()), kernel_values(device)
    wrong = [name for name in expected if not np.allclose(found[name], expected[name], rtol=1e-8, atol=1e-10)]
    wrong += [] if has_sound_draws(device) else ["draws"]
    wrong += [] if repeats(device) else ["repeating a run by its seed"]
    wrong += [] if works_in_threads(device) else ["worker threads"]
    return wrong + [
        f"{method} ({'indexed' if indexed else 'whole vector'})"
        for method in ("proxlinear", "regression", "dszog", "adszog")
        for indexed in (False, True)
        if not agrees_on(device, method, indexed)
    ]


# Timing. Each run ends with its result on the host, so the device has nothing left to do when the clock is read.


class Job(NamedTuple):
    """Work whose size can be cut, in evaluations or rows."""

    title: str
    prepare: Callable  # from a backend to a function, which takes a size and returns how much it has done
    least: int
    size: int
    trial: Callable  # from a backend to a short piece of the work that depends on the chunk


class Timing(NamedTuple):
    """The seconds for a whole job, and the share of it that was really run."""

    seconds: float
    share: float
    chunk: int | None


def search(method, m, backend):
    constraints = whole_vector(backend, D, m)
    return lambda evaluations: solve(backend, constraints, D, method, evaluations).nfev


def full_check(backend):
    """With one evaluation to spend, all that is left to do is to check the start against every row."""
    rows = half_spaces(backend, D)
    return lambda m: solve(backend, IndexedConstraints(rows, m), D, "proxlinear", 1).ncev


def jobs(whole=WHOLE_ROWS, indexed=INDEXED_ROWS):
    def evaluation(backend):
        return partial(whole_vector(backend, D, min(whole, 2**20)), backend.asarray(np.full((D, D), 0.1)))

    def short_check(backend):
        return partial(full_check(backend), min(indexed, 2**22))

    title = f"Whole vectors, m = {whole:,}: "
    return [
        Job(title + "ADSZOG, 1,320 evaluations", partial(search, "adszog", whole), 66, 1320, evaluation),
        Job(title + "the default, 330 evaluations", partial(search, "auto", whole), 66, 330, evaluation),
        Job(f"Indexed, m = {indexed:,}: one full check", full_check, min(indexed, 10**6), indexed, short_check),
    ]


def timed(function):
    began = time.perf_counter()
    value = function()
    return time.perf_counter() - began, value


def best_chunk(trial):
    """The rows in a chunk with which NumPy is fastest on this machine."""

    def seconds(chunk):
        backend = Backend()
        backend.chunk_entries = chunk * D
        work = trial(backend)
        return min(timed(work)[0] for _ in range(2))

    return min(CHUNKS, key=seconds)


def timings(job, backend, end, chunk=None):
    """Of ever larger parts of the job, up to the largest that should be over by the time `end`."""
    run, size = job.prepare(backend), job.least
    while True:
        seconds, done = timed(partial(run, size))
        # A search that has converged early has done the whole job.
        yield (
            Timing(seconds, 1.0, chunk)
            if size == job.size
            else Timing(seconds * job.size / done, done / job.size, chunk)
        )
        affordable = 0.7 * size * (end - time.monotonic()) / seconds
        if size == job.size or affordable < min(1.5 * size, job.size):
            return
        size = int(min(affordable, job.size, 30 * size))


def hardware(backend):
    if backend.name == "cupy":
        cuda = sys.modules["cupy"].cuda
        return cuda.runtime.getDeviceProperties(cuda.Device().id)["name"].decode()
    if backend.name.startswith("torch:cuda"):
        return sys.modules["torch"].cuda.get_device_name(backend.device)
    return f"CPU ({platform.machine()}, {os.cpu_count()} cores)"


def measure(name, sizes, seconds, pipe):
    """Runs in the backend's own process, and sends each finding as soon as it has it."""
    end = time.monotonic() + seconds
    try:
        backend = load_backend(name)
    except (ImportError, RuntimeError, ValueError) as error:
        return pipe.send(("missing", str(error)))
    pipe.send(("hardware", hardware(backend)))
    pipe.send(("wrong", wrong := [] if name == "numpy" else disagreements(backend)))
    work, chunks = [] if wrong else jobs(*sizes), {}
    for i, job in enumerate(work):
        own_end = time.monotonic() + (end - time.monotonic()) / (len(work) - i)
        if name == "numpy":
            chunks[job.trial] = chunks.get(job.trial) or best_chunk(job.trial)
            backend.chunk_entries = chunks[job.trial] * D
        for timing in timings(job, backend, own_end, chunks.get(job.trial)):
            pipe.send((job.title, tuple(timing)))


def findings(name, sizes, seconds):
    """What `measure` sends within so many seconds. A later timing of a job replaces an earlier one."""
    print(f"{name}: up to {max(seconds, 0):.0f} s ...", file=sys.stderr)
    context, end, found = multiprocessing.get_context("spawn"), time.monotonic() + seconds, {}
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=measure, args=(name, sizes, 0.9 * seconds, theirs))
    process.start()
    theirs.close()
    try:
        with contextlib.suppress(EOFError):
            while ours.poll(max(end - time.monotonic(), 0)):
                found.update([ours.recv()])
        process.join(min(max(end - time.monotonic(), 0), 5))
        return found | {"crashed": bool(process.exitcode)}
    finally:
        process.kill()


def fault(name, found):
    if found.get("wrong"):
        return f"{name} disagrees with NumPy on: {', '.join(found['wrong'])}."
    if found["crashed"]:
        return f"{name} ended with an error."
    return None if "wrong" in found else found.get("missing", f"{name} ran out of time before it was checked.")


def verdict(name, found, host):
    if text := fault(name, found):
        return f"FAILED: {text}"
    ratios = sorted(host[key][0] / value[0] for key, value in found.items() if type(value) is tuple and key in host)
    speed = (
        f"{ratios[0]:.1f} to {ratios[-1]:.1f} times NumPy's speed" if ratios else "no time was left to measure speed"
    )
    return f"PASSED: {name} on {found['hardware']} agrees with NumPy; {speed}."


def cell(timing, baseline=None):
    if timing is None:
        return "not measured"
    seconds, share, chunk = timing
    notes = [f"estimated from {100 * share:.2g}% of the job"] * (share < 1) + [f"chunks of {chunk or 0:,} rows"] * bool(
        chunk
    )
    text = f"{seconds:,.{max(0, 2 - math.floor(math.log10(seconds)))}f} s" + (f" ({'; '.join(notes)})" if notes else "")
    return text if baseline is None else f"{text}, {baseline[0] / seconds:.1f} times NumPy's speed"


def table(titles, host, devices):
    columns = {"numpy": host} | devices
    lines = [[f"Job, at d = {D}", *(f"`{name}` on {found.get('hardware', '?')}" for name, found in columns.items())]]
    lines.append(["---"] * len(lines[0]))
    for title in titles:
        others = (cell(found.get(title), host.get(title)) for found in devices.values())
        lines.append([title, cell(host.get(title)), *others])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backends", nargs="*", help="such as cupy, torch:cuda:1 or torch")
    parser.add_argument("--seconds", type=float, default=280, help="the time for everything")
    parser.add_argument("--whole", type=int, default=WHOLE_ROWS, help="the number of whole-vector constraints")
    parser.add_argument("--indexed", type=int, default=INDEXED_ROWS, help="the number of indexed constraints")
    arguments = parser.parse_args()
    sizes, end = (arguments.whole, arguments.indexed), time.monotonic() + arguments.seconds
    names, devices = arguments.backends or ["cupy", "torch:cuda"], {}
    while names:
        name, left = names.pop(0), end - time.monotonic() - NUMPY_SHARE * arguments.seconds
        found = findings(name, sizes, left / (len(names) + 1))
        if "missing" in found and not arguments.backends:
            print(found["missing"], file=sys.stderr)
            names += ["torch"] * (name == "torch:cuda" and not devices)
        else:
            devices[name] = found
            print(fault(name, found) or f"{name} agrees with NumPy on every kernel and method.", file=sys.stderr)
    sound = {name: found for name, found in devices.items() if found.get("wrong") == []}
    if not sound:
        sys.exit("FAILED: there is no sound backend to time.")
    host = findings("numpy", sizes, end - time.monotonic())
    print(table([job.title for job in jobs(*sizes)], host, sound))
    for name, found in devices.items():
        print(f"\n{verdict(name, found, host)}")
    sys.exit(any(fault(name, found) for name, found in (devices | {"numpy": host}).items()))


if __name__ == "__main__":
    main()
